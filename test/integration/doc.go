// Package integration tests the controller binary from outside, on a real control
// plane and under the shipped RBAC. Nodes, their kubelets and their GPUs are simulated.
//
// All tests share one cluster, and each has a namespace and nodes of its own. A
// test starts in one of three ways: parallel, beside others under one controller;
// alone, when other tests' jobs would change the queue; or withoutController, to
// run and kill controllers of its own. At the end of each, a history of everything
// that the API server showed is checked against the rules that always hold.
package integration
