package preview

import (
	"fmt"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power/lifetime"
)

func TestOnlyARenewalEndsAPreviewAtShortNotice(t *testing.T) {
	length := rapid.SampledFrom([]v1alpha1.Lifetime{"", "1m", "2h", "3d", "40d"})
	rapid.Check(t, func(t *rapid.T) {
		now := time.Date(2026, 1, 5, 9, 0, 0, 0, time.UTC)
		preview := &v1alpha1.Preview{}
		for step := range 10 {
			var class *v1alpha1.PreviewClass
			if step == 0 || rapid.Bool().Draw(t, "the class exists") {
				class = &v1alpha1.PreviewClass{Spec: v1alpha1.PreviewClassSpec{TTL: length.Draw(t, "its ttl"), MaxTTL: length.Draw(t, "maxTTL")}}
			}
			preview.Spec.TTL = length.Draw(t, "ttl")
			preview.Spec.ExtendedUntil = &metav1.Time{Time: now.Add(length.Draw(t, "extension").Length())}
			if rapid.Bool().Draw(t, "pushed") {
				preview.Spec.Revision = fmt.Sprint(step)
			}
			before := preview.Status.DeepCopy()
			end := renew(preview, class, now).End
			isRenewed := step == 0 || preview.Status.Revision != before.Revision

			switch {
			case class == nil && !end.Equal(before.ExpiresAt.Time):
				t.Fatalf("with no class, its end moved from %s to %s", before.ExpiresAt, end)
			case isRenewed && class.Spec.MaxTTL != "" && end.After(now.Add(class.Spec.MaxTTL.Length())):
				t.Fatalf("it ends at %s, past its class's limit", end)
			case !isRenewed && end.Before(before.ExpiresAt.Time) && end.Before(now.Add(lifetime.Grace)):
				t.Fatalf("an edit at %s moved its end to %s", now, end)
			}
			preview.Status.ExpiresAt = &metav1.Time{Time: end}
			now = now.Add(length.Draw(t, "elapsed").Length())
		}
	})
}

// Namespaces have this in a label, so it must never change.
func TestTheSignatureIsStable(t *testing.T) {
	preview := &v1alpha1.Preview{Spec: v1alpha1.PreviewSpec{ClassName: "shop", Owner: "ci"}}
	if got, want := signature(preview), "v1-09a2e747912adba612e8cd588abebfa4"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
