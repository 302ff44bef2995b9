package shell

import (
	"os/exec"
	"strings"
	"testing"
)

func FuzzAShellReadsAQuotedWordAsItWas(f *testing.F) {
	for _, text := range []string{"", "plain", "two words", "it's", "''", "$HOME", "`true`", "a\nb", "a\n", "~", "*", `\`, "a=b", "é"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if _, err := exec.LookPath("sh"); err != nil || strings.Contains(text, "\x00") {
			t.Skip("needs sh, whose arguments cannot hold a NUL")
		}
		got, err := exec.CommandContext(t.Context(), "sh", "-c", "printf '[%s]' "+Quote(text)).Output()
		if want := "[" + text + "]"; err != nil || string(got) != want {
			t.Errorf("the shell read %q as %q: %v", want, got, err)
		}
	})
}
