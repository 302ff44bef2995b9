package application

import (
	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/jobs"
)

// Check returns the mistakes in app that its schema cannot catch. It needs no cluster.
func Check(app *v1alpha1.Application) []*health.Problem {
	problems := []*health.Problem{power.Check(&app.Spec.PowerSpec)}
	if cronJob := app.Spec.CronJob; cronJob != nil {
		problems = append(problems, jobs.CheckSchedule("spec.cronJob.schedule", cronJob.Schedule))
		if cronJob.TimeZone != nil {
			_, problem := power.LoadZone("spec.cronJob.timeZone", *cronJob.TimeZone)
			problems = append(problems, problem)
		}
	}
	if app.Spec.DeploymentConfig != nil {
		problems = append(problems, checkService(app, buildDeployment(app, nil).Spec.Template))
	}
	return health.Found(problems...)
}
