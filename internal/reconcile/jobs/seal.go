package jobs

import (
	"encoding/json"

	batchv1 "k8s.io/api/batch/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

// sealAnnotation holds the Run of a Job that has ended.
const sealAnnotation = "dormouse.dev/result"

// Unsealed reports whether Seal would change job.
func Unsealed(job *batchv1.Job) bool { return job.Annotations[sealAnnotation] == "" && Ended(job) }

// Seal suspends a Job that has ended, and writes its result on it.
// Restored from a backup with no status, it would otherwise be run again by Kubernetes.
func Seal(job *batchv1.Job) {
	if !Unsealed(job) {
		return
	}
	if result, err := json.Marshal(RunOf(job)); err == nil {
		metav1.SetMetaDataAnnotation(&job.ObjectMeta, sealAnnotation, string(result))
		job.Spec.Suspend = new(true)
	}
}

// readSeal fills in how run ended, if job says so.
func readSeal(job *batchv1.Job, run *v1alpha1.Run) {
	var sealed v1alpha1.Run
	text := job.Annotations[sealAnnotation]
	if text == "" ||
		json.Unmarshal([]byte(text), &sealed) != nil ||
		sealed.JobName != job.Name ||
		sealed.StartTime.IsZero() ||
		sealed.EndTime == nil {
		return
	}
	if sealed.Result == v1alpha1.RunSucceeded || sealed.Result == v1alpha1.RunFailed {
		run.Result = sealed.Result
		run.Message = health.Clip(sealed.Message)
		run.StartTime = sealed.StartTime
		run.EndTime = sealed.EndTime
	}
}
