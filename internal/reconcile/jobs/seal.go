package jobs

import (
	"encoding/json"

	batchv1 "k8s.io/api/batch/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

// sealAnnotation stores the Run of a finished Job, as JSON.
const sealAnnotation = "dormouse.dev/result"

// Unsealed reports whether Seal would change job.
func Unsealed(job *batchv1.Job) bool { return job.Annotations[sealAnnotation] == "" && Ended(job) }

// Seal suspends a finished Job, and records its result in an annotation. Backups usually leave status out, so
// Kubernetes would otherwise run a restored Job again.
func Seal(job *batchv1.Job) {
	if !Unsealed(job) {
		return
	}
	if result, err := json.Marshal(RunOf(job)); err == nil {
		metav1.SetMetaDataAnnotation(&job.ObjectMeta, sealAnnotation, string(result))
		job.Spec.Suspend = new(true)
	}
}

// readSeal copies the result that Seal recorded on job into run. It ignores an annotation that is invalid or is about
// another Job.
func readSeal(job *batchv1.Job, run *v1alpha1.Run) {
	var sealed v1alpha1.Run
	text := job.Annotations[sealAnnotation]
	if text == "" {
		return
	}
	if err := json.Unmarshal([]byte(text), &sealed); err != nil {
		return
	}
	if sealed.JobName != job.Name || sealed.StartTime.IsZero() || sealed.EndTime == nil {
		return
	}
	if sealed.Result == v1alpha1.RunSucceeded || sealed.Result == v1alpha1.RunFailed {
		run.Result = sealed.Result
		run.Message = health.Clip(sealed.Message)
		run.StartTime = sealed.StartTime
		run.EndTime = sealed.EndTime
	}
}
