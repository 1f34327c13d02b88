package remoteshell

import "testing"

func TestShortNamesAreSearchedForInTheJobsService(t *testing.T) {
	const given = "search team.svc.corp.example svc.corp.example\nnameserver 10.0.0.10\n"
	s := &Shell{Job: Job{Service: "job", Sets: []Set{{Workers: 2}}}, Domain: searchDomain(given, "team")}
	if got, want := s.searchingService(given), "search job.team.svc.corp.example team.svc.corp.example svc.corp.example\nnameserver 10.0.0.10\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
