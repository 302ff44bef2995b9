package sleepgroup

import (
	"slices"
	"strings"
	"unicode"

	corev1 "k8s.io/api/core/v1"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power/intercept"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/pods"
	"dormouse.dev/dormouse/internal/reconcile/workloads"
)

// A client of an ordinary Service may start together with its server, because the gateway holds its connections meanwhile.
// That is not so for a store. It may be slow to start, it is often behind a headless Service, and its clients often exit if it
// does not answer. So a member waits for each store that it may use.

// layer says how far down in an application a member is.
type layer int

const (
	// layerKnownStore has the members with the usual port of a database, a cache or a queue.
	layerKnownStore layer = iota
	// layerStateful has the other StatefulSets and members behind a headless Service, which may be stores as well.
	layerStateful
	layerOther
)

func (m *Member) layer() layer {
	result := layerOther
	for _, service := range m.Services {
		if m.Kind == v1alpha1.WorkloadStatefulSet || intercept.IsHeadless(service) {
			result = layerStateful
		}
		for _, port := range service.Spec.Ports {
			target, _ := pods.ResolvePort(&m.Template.Spec, port.TargetPort)
			if workloads.IsStorePort(port.Port) || workloads.IsStorePort(target) {
				return layerKnownStore
			}
		}
	}
	return result
}

// order fills in what each member starts after, and sorts the members accordingly.
func (p *Plan) order() {
	layers := map[*Member]layer{}
	for _, member := range p.Members {
		layers[member] = member.layer()
	}
	slices.SortStableFunc(p.Members, func(a, b *Member) int { return int(layers[a] - layers[b]) })

	// What users have written comes first. A guess that would close a cycle is then left out.
	var guessed []*Member
	for _, member := range p.Members {
		if listed, ok := member.Object.GetAnnotations()[v1alpha1.AnnotationStartAfter]; ok {
			p.followAnnotation(member, listed)
		} else {
			guessed = append(guessed, member)
		}
	}
	for _, member := range slices.Backward(guessed) {
		for _, store := range p.mayUse(member, layers) {
			member.addStartsAfter(store)
		}
	}

	var ordered []*Member
	var place func(*Member)
	place = func(member *Member) {
		if !slices.Contains(ordered, member) {
			for _, earlier := range member.StartsAfter {
				place(earlier)
			}
			ordered = append(ordered, member)
		}
	}
	for _, member := range p.Members {
		place(member)
	}
	p.Members = ordered
}

// addStartsAfter reports false, and does nothing, if that would make m wait for itself.
func (m *Member) addStartsAfter(earlier *Member) bool {
	if earlier.waitsFor(m, map[*Member]bool{}) {
		return false
	}
	if !slices.Contains(m.StartsAfter, earlier) {
		m.StartsAfter = append(m.StartsAfter, earlier)
	}
	return true
}

func (m *Member) waitsFor(other *Member, seen map[*Member]bool) bool {
	if seen[m] {
		return false
	}
	seen[m] = true
	return m == other || slices.ContainsFunc(m.StartsAfter, func(earlier *Member) bool { return earlier.waitsFor(other, seen) })
}

func (p *Plan) followAnnotation(member *Member, listed string) {
	for _, name := range strings.FieldsFunc(listed, func(r rune) bool { return r == ',' || unicode.IsSpace(r) }) {
		named := slices.DeleteFunc(slices.Clone(p.Members), func(other *Member) bool {
			return other.Kind == v1alpha1.WorkloadCronJob || other.Object.GetName() != name && !strings.EqualFold(other.Key(), name)
		})
		mistake := ""
		if len(named) == 0 && name != "none" {
			mistake = "which does not sleep with this group; correct the name, or write none"
		}
		for _, earlier := range named {
			if !member.addStartsAfter(earlier) {
				mistake = "which waits for it in turn; remove one of the two"
			}
		}
		if mistake != "" {
			p.Problems = append(p.Problems, health.Stalled(v1alpha1.ReasonInvalidOrder, "the annotation %s of %s names %q, %s",
				v1alpha1.AnnotationStartAfter, member.Key(), health.ClipTo(name, 100), mistake))
		}
	}
}

// mayUse returns the stores that member may connect to as it starts. Those are the ones that its pods' spec names. If that
// names no Service at all, or if settings come from elsewhere too, they are also all the stores below it.
func (p *Plan) mayUse(member *Member, layers map[*Member]layer) (stores []*Member) {
	words := wordsOf(&member.Template.Spec)
	isNamed := func(other *Member) bool {
		return other != member && slices.ContainsFunc(other.Services, func(service *corev1.Service) bool { return words[service.Name] })
	}
	namesAll := slices.ContainsFunc(p.Members, isNamed) && !hasOtherSettings(&member.Template.Spec)
	for _, other := range p.Members {
		switch {
		// A suspended CronJob runs as soon as it is resumed, so it waits for everything.
		case member.Kind == v1alpha1.WorkloadCronJob && other.Kind != v1alpha1.WorkloadCronJob,
			layers[other] < layers[member] && !namesAll,
			layers[other] <= min(layers[member], layerStateful) && isNamed(other):
			stores = append(stores, other)
		}
	}
	return stores
}

// wordsOf returns everything in a pod's commands and variables that could be a Service's name.
func wordsOf(spec *corev1.PodSpec) map[string]bool {
	words := map[string]bool{}
	isSeparator := func(r rune) bool { return r != '-' && !unicode.IsLower(r) && !unicode.IsDigit(r) }
	for _, container := range slices.Concat(spec.InitContainers, spec.Containers) {
		texts := slices.Concat(container.Command, container.Args)
		for _, variable := range container.Env {
			texts = append(texts, variable.Value)
		}
		for _, text := range texts {
			for word := range strings.FieldsFuncSeq(text, isSeparator) {
				// A shell's default value, as in ${HOST:-db}, starts with a dash.
				words[strings.Trim(word, "-")] = true
			}
		}
	}
	return words
}

// hasOtherSettings reports whether a pod reads a ConfigMap or a Secret. Dormouse does not look into those.
func hasOtherSettings(spec *corev1.PodSpec) bool {
	for _, container := range slices.Concat(spec.InitContainers, spec.Containers) {
		fromObject := func(variable corev1.EnvVar) bool {
			return variable.ValueFrom != nil && (variable.ValueFrom.ConfigMapKeyRef != nil || variable.ValueFrom.SecretKeyRef != nil)
		}
		if len(container.EnvFrom) > 0 || slices.ContainsFunc(container.Env, fromObject) {
			return true
		}
	}
	return slices.ContainsFunc(spec.Volumes, func(volume corev1.Volume) bool {
		return volume.ConfigMap != nil || volume.Secret != nil || volume.Projected != nil || volume.CSI != nil
	})
}
