package command

import "testing"

func TestACommandForOneKindRefusesAnother(t *testing.T) {
	for argument, want := range map[string]string{
		"box":          "box",
		"root@box":     "box",
		"vm/box":       "box",
		"instance/box": "box",
		"root@vm/box":  "box",
		"app/box":      "",
		"nonsense/box": "",
	} {
		name, err := nameOfKind(argument, "Instance")
		if name != want || (err == nil) != (want != "") {
			t.Errorf("%s: got %q and the error %v, want %q", argument, name, err, want)
		}
	}
}
