package localcluster

import (
	"testing"
	"time"
)

func TestControllersThatStartTogetherHaveLogsOfTheirOwn(t *testing.T) {
	now := time.Now()
	if first, second := controllerLogName(now), controllerLogName(now); first == second {
		t.Errorf("both write to %s", first)
	}
}
