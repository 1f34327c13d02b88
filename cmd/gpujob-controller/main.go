// Command gpujob-controller queues GPUJobs, gives them GPUs and runs their pods.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"k8s.io/klog/v2"

	"github.com/gpujob/gpujob/internal/manager"
	"github.com/gpujob/gpujob/internal/version"
)

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "gpujob-controller:", err)
		os.Exit(1)
	}
}

func run() error {
	var options manager.Options
	options.AddFlags(flag.CommandLine)
	klog.InitFlags(flag.CommandLine)
	printVersion := flag.Bool("version", false, "print the version and exit")
	flag.Parse()
	defer klog.Flush()

	switch {
	case flag.NArg() > 0:
		return fmt.Errorf("unexpected argument %q; a switch takes its value after =, as in --leader-elect=false", flag.Arg(0))
	case *printVersion:
		_, err := fmt.Println("gpujob-controller", version.String())
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	return manager.Run(ctx, options)
}
