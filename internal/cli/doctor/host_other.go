//go:build !linux

package doctor

// Host reports the host checks as skipped, because only the command line runs on this operating system.
func Host() []Finding {
	return named("host", Finding{Verdict: Skipped, Message: "the local cluster, virtual machines and Android need Linux"})
}
