package egress

import (
	"errors"
	"testing"
)

// Control only judges an address. Nothing here connects to one.
func TestControl(t *testing.T) {
	for address, forbidden := range map[string]bool{
		"169.254.169.254:80":          true,
		"[::ffff:169.254.169.254]:80": true,
		"[64:ff9b::a9fe:a9fe]:80":     true,
		"100.100.100.200:80":          true,
		"168.63.129.16:80":            true,
		"[fd00:ec2::254]:80":          true,
		"[fd20:ce::254]:80":           true,
		"[fe80::1%eth0]:80":           true,
		"10.0.0.1:80":                 false,
		"100.100.100.201:80":          false,
		"[64:ff9b::c000:207]:80":      false,
	} {
		if err := Control("tcp", address, nil); errors.Is(err, ErrForbidden) != forbidden || !forbidden && err != nil {
			t.Errorf("%s: got %v", address, err)
		}
	}
}
