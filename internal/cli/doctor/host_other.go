//go:build !linux

package doctor

// Host has nothing to look at, since only the command line runs here.
func Host() []Finding {
	return of("host", Finding{Verdict: Skipped, Message: "the local cluster, virtual machines and Android need Linux"})
}
