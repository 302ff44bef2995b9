package children

import (
	"crypto/sha256"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
)

// Name joins parts with dashes. A result too long for a Service is cut, and keeps a hash of the whole.
func Name(parts ...string) string {
	name := strings.ToLower(strings.Join(parts, "-"))
	if len(name) <= validation.DNS1035LabelMaxLength {
		return name
	}
	sum := sha256.Sum256([]byte(name))
	suffix := fmt.Sprintf("-%x", sum[:5])
	return strings.TrimRight(name[:validation.DNS1035LabelMaxLength-len(suffix)], "-.") + suffix
}
