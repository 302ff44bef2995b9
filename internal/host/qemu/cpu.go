//go:build linux

package qemu

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

var errOtherCPU = errors.New("this host's CPU lacks what the guest has seen")

// cpuFeatures returns, for each feature that QEMU knows, whether the guests of this host have it. That is asked once, because the
// answer takes too long for a wake.
func (m *machine) cpuFeatures() (map[string]bool, error) {
	if known, ok := m.featuresByAccelerator.Load(m.boot.Accelerator); ok {
		return known.(map[string]bool), nil
	}
	model, _, _ := strings.Cut(CPUModels[m.boot.Accelerator], ",")
	request := object{"type": "static", "model": object{"name": model}}
	answer, err := query[struct{ Model struct{ Props object } }](m.process.monitor, "query-cpu-model-expansion", request, nil)
	if err != nil {
		return nil, err
	}
	features := map[string]bool{}
	for name, value := range answer.Model.Props {
		if has, isFeature := value.(bool); isFeature {
			features[name] = has
		}
	}
	m.featuresByAccelerator.Store(m.boot.Accelerator, features)
	return features, nil
}

// recordCPU notes the features of a guest that is about to boot.
func (m *machine) recordCPU() error {
	features, err := m.cpuFeatures()
	if err != nil {
		return err
	}
	for name, has := range features {
		if has {
			m.boot.CPUFeatures = append(m.boot.CPUFeatures, name)
		}
	}
	slices.Sort(m.boot.CPUFeatures)
	return store(m.dir, bootFile, m.boot)
}

// checkCPU fails if a feature has gone, as after new microcode or on another host. QEMU would run the guest, which would crash when
// it next used that feature.
func (m *machine) checkCPU() error {
	features, err := m.cpuFeatures()
	if err != nil {
		return err
	}
	missing := slices.DeleteFunc(slices.Clone(m.boot.CPUFeatures), func(name string) bool {
		has, isKnown := features[name]
		// QEMU 7.2 claims the instruction pcommit, which no CPU has had and no guest uses.
		return has || !isKnown || name == "pcommit"
	})
	if len(missing) > 0 {
		return fmt.Errorf("%w (%.200s)", errOtherCPU, strings.Join(missing, ", "))
	}
	return nil
}
