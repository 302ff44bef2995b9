package app

import (
	"github.com/robfig/cron/v3"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/health"
	"dormouse.dev/dormouse/internal/power"
)

// Check returns what is wrong with app that its schema cannot say, and that needs no cluster to see.
func Check(app *v1alpha1.Application) (problems []*health.Problem) {
	add := func(problem *health.Problem) {
		if problem != nil {
			problems = append(problems, problem)
		}
	}
	add(power.Check(&app.Spec.PowerSpec))
	if cronJob := app.Spec.CronJob; cronJob != nil {
		if _, err := cron.ParseStandard(cronJob.Schedule); err != nil {
			add(health.Stalled(v1alpha1.ReasonInvalidSchedule,
				"spec.cronJob.schedule: %q is not a cron line: %v; write minute, hour, day, month and weekday, such as \"0 2 * * *\"", cronJob.Schedule, err))
		}
		if cronJob.TimeZone != nil {
			_, problem := power.LoadZone("spec.cronJob.timeZone", *cronJob.TimeZone)
			add(problem)
		}
	}
	if app.Spec.DeploymentConfig != nil {
		deployment := buildDeployment(app, nil)
		add(checkService(app, deployment.Spec.Template))
	}
	return problems
}
