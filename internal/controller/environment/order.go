package environment

import (
	"fmt"
	"slices"
	"strings"

	"dormouse.dev/dormouse/api/v1alpha1"
)

// inOrder sorts members so that each comes after all that it needs, and otherwise keeps their order.
func inOrder(members []v1alpha1.Member) (ordered []v1alpha1.Member, err error) {
	placed := map[v1alpha1.MemberName]bool{}
	var place func(member v1alpha1.Member, path []string) error
	place = func(member v1alpha1.Member, path []string) error {
		name := string(member.Name)
		if at := slices.Index(path, name); at >= 0 {
			return fmt.Errorf("the needs form a cycle: %s needs %s; remove one of them", strings.Join(path[at:], " needs "), name)
		}
		if placed[member.Name] {
			return nil
		}
		for _, need := range member.Needs {
			at := slices.IndexFunc(members, func(other v1alpha1.Member) bool { return other.Name == need })
			if at < 0 {
				return fmt.Errorf("member %s needs %s, which is not a member; correct the name, or add it", name, need)
			}
			if err := place(members[at], append(path, name)); err != nil {
				return err
			}
		}
		placed[member.Name] = true
		ordered = append(ordered, member)
		return nil
	}
	for _, member := range members {
		if err := place(member, nil); err != nil {
			return nil, err
		}
	}
	return ordered, nil
}
