package install

import (
	"helm.sh/helm/v4/pkg/action"
	"helm.sh/helm/v4/pkg/chart/v2/loader"
)

// Values are the chart's values, as in a values file.
type Values = map[string]any

// Values returns the values that the user supplied to the release, and whether the release exists.
func (r Release) Values() (given Values, exists bool, err error) {
	if exists, err := r.Exists(); !exists {
		return nil, false, err
	}
	config, err := r.helm()
	if err != nil {
		return nil, true, err
	}
	given, err = action.NewGetValues(config).Run(ReleaseName)
	return given, true, err
}

// List converts items to the type that a list has in Values.
func List(items ...Values) (list []any) {
	for _, item := range items {
		list = append(list, item)
	}
	return list
}

// Over merges values over defaults, and returns the result.
func Over(values, defaults Values) Values { return loader.MergeMaps(defaults, values) }

// FamilyOn reports whether a family is switched on. The first Values that sets families.<family> decides, and otherwise
// is returned if none does.
func FamilyOn(family string, otherwise bool, all ...Values) bool {
	for _, values := range all {
		families, _ := values["families"].(Values)
		if on, set := families[family].(bool); set {
			return on
		}
	}
	return otherwise
}
