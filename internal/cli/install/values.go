package install

import (
	"helm.sh/helm/v4/pkg/action"
	"helm.sh/helm/v4/pkg/chart/v2/loader"
)

// Values are the chart's values, as in a values file.
type Values = map[string]any

// Values returns those that the release has been given, if it exists.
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

// List returns items as a value.
func List(items ...Values) (list []any) {
	for _, item := range items {
		list = append(list, item)
	}
	return list
}

// Over returns values, with defaults for what they leave out.
func Over(values, defaults Values) Values { return loader.MergeMaps(defaults, values) }

// FamilyOn returns what the first of the values that mentions a family says of it.
func FamilyOn(family string, otherwise bool, all ...Values) bool {
	for _, values := range all {
		families, _ := values["families"].(Values)
		if on, said := families[family].(bool); said {
			return on
		}
	}
	return otherwise
}
