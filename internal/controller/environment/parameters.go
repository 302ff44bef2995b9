package environment

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

// maxValue is the maximum size of a parameter's value, in bytes.
const maxValue = 4096

// scalar is the value of a placeholder: a string, an integer or a boolean. text is its canonical form.
type scalar struct {
	kind v1alpha1.ParameterType
	text string
}

func text(value string) scalar { return scalar{v1alpha1.ParameterString, value} }

func integer(value int64) scalar {
	return scalar{v1alpha1.ParameterInteger, strconv.FormatInt(value, 10)}
}

func (s scalar) encode() apiextensionsv1.JSON {
	if s.kind != v1alpha1.ParameterString {
		return apiextensionsv1.JSON{Raw: []byte(s.text)}
	}
	quoted, _ := json.Marshal(s.text)
	return apiextensionsv1.JSON{Raw: quoted}
}

// decode parses a value of a parameter's type. An integer or a boolean may also be given as a string. Errors never
// quote the value.
func decode(parameter v1alpha1.Parameter, value apiextensionsv1.JSON) (scalar, error) {
	raw := bytes.TrimSpace(value.Raw)
	written := string(raw)
	quoted := bytes.HasPrefix(raw, []byte(`"`)) && json.Unmarshal(raw, &written) == nil
	switch kind := cmp.Or(parameter.Type, v1alpha1.ParameterString); {
	case len(written) > maxValue:
		return scalar{}, fmt.Errorf("must be at most %d bytes", maxValue)
	case kind == v1alpha1.ParameterInteger:
		number, err := strconv.ParseInt(written, 10, 64)
		if err != nil {
			return scalar{}, errors.New("must be an integer, such as 3")
		}
		return integer(number), nil
	case kind == v1alpha1.ParameterBoolean:
		if written != "true" && written != "false" {
			return scalar{}, errors.New("must be true or false")
		}
		return scalar{kind, written}, nil
	case !quoted:
		return scalar{}, errors.New("must be a string; put quotes around it")
	}
	return text(written), nil
}

// validate decodes a value, and checks it against the parameter's enum and pattern.
func validate(parameter v1alpha1.Parameter, value apiextensionsv1.JSON) (scalar, error) {
	decoded, err := decode(parameter, value)
	if err != nil {
		return decoded, err
	}
	var allowed []string
	for _, choice := range parameter.Enum {
		option, _ := decode(parameter, choice)
		allowed = append(allowed, option.text)
	}
	if len(allowed) > 0 && !slices.Contains(allowed, decoded.text) {
		return decoded, fmt.Errorf("must be one of %s", strings.Join(allowed, ", "))
	}
	if parameter.Pattern != "" {
		if matches, _ := regexp.MatchString(`^(?:`+parameter.Pattern+`)$`, decoded.text); !matches {
			return decoded, fmt.Errorf("must match %s", parameter.Pattern)
		}
	}
	return decoded, nil
}

// resolve returns the value of each of a template's parameters, or one problem that lists every invalid parameter.
func resolve(template *v1alpha1.EnvironmentTemplate, given map[string]apiextensionsv1.JSON) (map[string]scalar, *health.Problem) {
	values := map[string]scalar{}
	faults := []string{}
	for _, parameter := range template.Spec.Parameters {
		value := given[parameter.Name]
		var err error
		if len(value.Raw) == 0 && parameter.Default != nil {
			value = *parameter.Default
		}
		values[parameter.Name], err = validate(parameter, value)
		if len(value.Raw) == 0 {
			faults = append(faults, "parameter "+parameter.Name+" has no default, so give it a value")
		} else if err != nil {
			faults = append(faults, "parameter "+parameter.Name+" "+err.Error())
		}
	}
	for _, name := range slices.Sorted(maps.Keys(given)) {
		if _, known := values[name]; !known {
			declared := listed(slices.Sorted(maps.Keys(values)))
			faults = append(faults, fmt.Sprintf("template %s has no parameter %.63q (it has %s)", template.Name, name, declared))
		}
	}
	if len(faults) > 0 {
		return nil, health.Stalled(v1alpha1.ReasonInvalidParameter, "%s", strings.Join(faults, "; "))
	}
	return values, nil
}

func listed(names []string) string { return cmp.Or(strings.Join(names, ", "), "none") }
