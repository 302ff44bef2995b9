package state

import (
	"os"
	"strings"
	"testing"
)

func TestOpen(t *testing.T) {
	for name, c := range map[string]struct{ file, content, fault string }{
		"format 1":        {"cluster.json", `{"formatVersion":1,"apiPort":7}`, ""},
		"a newer format":  {"cluster.json", `{"formatVersion":2}`, "use a newer dormouse"},
		"damaged":         {"cluster.json", `{`, "is damaged"},
		"somebody's work": {"notes.txt", "", "holds other files"},
	} {
		dir := Dir(t.TempDir())
		if err := os.WriteFile(dir.Path(c.file), []byte(c.content), 0o644); err != nil {
			t.Fatal(err)
		}
		settings, err := dir.Open()
		if c.fault == "" && (err != nil || settings.APIPort != 7) ||
			c.fault != "" && (err == nil || !strings.Contains(err.Error(), c.fault)) {
			t.Errorf("%s: got %+v, %v", name, settings, err)
		}
	}
}
