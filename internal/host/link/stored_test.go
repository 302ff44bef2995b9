package link

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"testing"
)

// A worker keeps the program that it was made with, so what that reads must go on being written.
func TestAStoredConfigurationIsReadAndWrittenWhole(t *testing.T) {
	paths, _ := filepath.Glob("testdata/stored/*.json")
	if len(paths) == 0 {
		t.Fatal("there is none")
	}
	for _, path := range paths {
		var config WorkerConfig
		var was, is map[string]json.RawMessage
		stored, err := os.ReadFile(path)
		err = errors.Join(err, json.Unmarshal(stored, &config), json.Unmarshal(stored, &was))
		written, writeErr := json.Marshal(config)
		if err := errors.Join(err, writeErr, json.Unmarshal(written, &is)); err != nil || config.FormatVersion != FormatVersion {
			t.Fatalf("%s has the version %d: %v", path, config.FormatVersion, err)
		}
		for field, value := range was {
			if !bytes.Equal(value, is[field]) {
				t.Errorf("%s: %s was %s, and is %s", path, field, value, is[field])
			}
		}
	}
}
