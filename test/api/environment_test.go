//go:build linux

package api

import (
	"fmt"
	"strings"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/test/internal/kit"
)

const (
	shareSettings = `--share-settings={"domain": "preview.example.com", "tls": true, "from": [{"namespace": "proxy"}],
		"annotations": {"example.com/sign-in": "required"}, "ingress": {"className": "public", "tlsSecretName": "*-tls"}}`

	ofShop    = "template: shop, serviceAccountName: maker"
	memberJob = "object: {apiVersion: batch/v1, kind: Job, spec: {template: {spec: {restartPolicy: Never, containers: [{name: " +
		"main, image: 'seed:${{ parameters.tag }}'}]}}}}"
)

func appMember(name, fields, spec string) string {
	return fmt.Sprintf("{name: %s, %s object: {apiVersion: dormouse.dev/v1alpha1, kind: Application, spec: {%s}}}", name, fields, spec)
}

func configMember(name, data string) string {
	return fmt.Sprintf("{name: %s, object: {apiVersion: v1, kind: ConfigMap, data: {%s}}}", name, data)
}

// withMaker returns a namespace whose service account maker has the role edit.
func withMaker(s *kit.Space) *kit.Space {
	s.T.Helper()
	s.Apply(
		"{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: maker}, roleRef: {kind: ClusterRole, name: " +
			"edit}, subjects: [{kind: ServiceAccount, name: maker}]}")
	s.Eventually(func() error {
		_, err := s.Kubectl(
			s.Ctx,
			"",
			"auth",
			"can-i",
			"create",
			"applications",
			"-n",
			s.Name,
			"--as=system:serviceaccount:"+s.Name+":maker",
		)
		return err
	})
	return s
}

func shopYAML(fields string, members ...string) string {
	return kit.ObjectYAML(
		"EnvironmentTemplate",
		"shop",
		"serviceAccountName: maker, parameters: [{name: tag, default: v1}, {name: size, type: integer, default: 1}], "+
			fields+" members: ["+strings.Join(members, ", ")+"]",
	)
}

func awaitMembers(s *kit.Space, want string) {
	s.T.Helper()
	s.AwaitField("environment/pr", `range .status.members[*]}{.name}={.state} {end`, want+" ")
}

func finishJob(s *kit.Space, name string) {
	s.T.Helper()
	s.Eventually(func() error {
		var pods corev1.PodList
		s.Must(s.List(
			s.Ctx,
			&pods,
			client.InNamespace(s.Name),
			client.MatchingLabels{batchv1.JobNameLabel: name},
			client.MatchingFields{"status.phase": "Pending"},
		))
		if len(pods.Items) == 0 {
			return fmt.Errorf("the Job %s has no new pod", name)
		}
		pods.Items[0].Status.Phase = corev1.PodSucceeded
		return s.Status().Update(s.Ctx, &pods.Items[0])
	})
}

func TestAnEnvironmentRollsOutInOrderAndKeepsDataToItsEnd(t *testing.T) {
	s := withMaker(shared(t))
	db := appMember("db", "", "image: db, port: 80, storage: {mountPath: /data, size: 1Gi}")
	seed := "{name: seed, needs: [db], " + memberJob + "}"
	files := "{name: files, object: {apiVersion: v1, kind: PersistentVolumeClaim, spec: {accessModes: [ReadWriteOnce], resources: " +
		"{requests: {storage: 1Gi}}}}}"
	web := `image: 'web:${{ parameters.tag }}', port: 80, replicas: '${{ parameters.size }}'`
	s.Apply(shopYAML(
		"",
		appMember("web", "needs: [seed], share: {},", web+`, env: [{name: DB, value: '${{ members.db.address }}'}]`),
		seed,
		db,
		files,
	))
	s.Object("Environment", "pr", ofShop)

	s.AwaitReady("environment/pr", v1alpha1.ReasonRollingOut, "member db")
	awaitMembers(s, "db=Starting seed=Pending web=Pending web.share=Created files=Created")
	runEcho(s, "pr-db")
	awaitMembers(s, "db=Running seed=Running web=Pending web.share=Created files=Created")
	finishJob(s, "pr-seed")
	runEcho(s, "pr-web")
	s.AwaitReady("environment/pr", v1alpha1.ReasonMembersReady)
	s.AwaitField("application/pr-web", ".spec.env[0].value", "pr-db."+s.Name+":80")
	host := s.Text(s.Field("ingress/pr-web", ".spec.rules[0].host"))
	s.Contains(host, "pr-web-", ".preview.example.com")
	s.AwaitField("environment/pr", ".status.address", "https://"+host)
	s.AwaitText("ingress/pr-web", "@", `"example.com/sign-in":"required"`,
		`"ingressClassName":"public"`, `"secretName":"pr-web-tls"`, `"service":{"name":"pr-web","port":{"number":80}}`)

	// A new parameter runs the Job again, and only then reaches what needs it.
	s.Object("Environment", "pr", ofShop+", parameters: {tag: v2}")
	s.AwaitField("job/pr-seed", ".spec.template.spec.containers[0].image", "seed:v2")
	s.Must(s.FieldIs("application/pr-web", ".spec.image", "web:v1")())
	finishJob(s, "pr-seed")
	s.AwaitField("application/pr-web", ".spec.image", "web:v2")
	runEcho(s, "pr-web")
	s.AwaitReady("environment/pr", v1alpha1.ReasonMembersReady)

	// An edit by hand is undone, and a Job that has finished is not run again for being deleted.
	s.Kube("delete", "job/pr-seed")
	s.Kube("patch", "application/pr-db", "--type=merge", "-p", `{"spec": {"storage": {"mountPath": "/mine"}}}`)
	s.AwaitField("application/pr-db", ".spec.storage.mountPath", "/data")
	s.Gone("pr-seed", &batchv1.Job{})
	s.AwaitField("environment/pr", ".status.members[1].state", "Completed")

	s.Apply(shopYAML("", appMember("web", "", web+`, env: [{name: DB, value: 'pr-db.${{ environment.namespace }}:80'}]`)))
	s.Gone("pr-db", &v1alpha1.Application{})
	s.Gone("pr-web", &networkingv1.Ingress{})
	s.AwaitField("environment/pr", `range .status.removed[*]}{.objectName} {.kept}{end`, "pr-files true")
	s.Throughout(time.Second, s.FieldIs("persistentvolumeclaim/pr-db", ".metadata.deletionTimestamp", ""))
	s.Contains(s.Text(s.Run("status", "env/pr")), "web (Application) is Running", "Kept for its data:", "pr-files")

	s.Contains(s.Text(s.Run("env", "delete", "pr")), "environment/pr deleted")
	s.Gone("pr-web", &v1alpha1.Application{})
	s.Gone("pr-db", &corev1.PersistentVolumeClaim{})
	s.Gone("pr-files", &corev1.PersistentVolumeClaim{})
}

func TestMembersSleepAndWakeTogether(t *testing.T) {
	s := withMaker(shared(t))
	from := newCaller(s)
	tier := "image: web, port: 80"
	s.Apply(shopYAML("sleep: {after: 1h},",
		appMember("db", "", tier+", sleep: {after: 4s}"),
		appMember("api", "needs: [db],", tier),
		appMember("web", "needs: [api], share: {waitingPage: true},", tier)))
	s.Object("Environment", "pr", ofShop)
	runAll := func() {
		for _, name := range []string{"pr-db", "pr-api", "pr-web"} {
			runEcho(s, name)
		}
		awaitMembers(s, "db=Running api=Running web=Running web.share=Created")
	}
	runAll()
	s.AwaitField("application/pr-web", ".spec.sleep.allowFrom[*].namespace", "proxy")
	s.Contains(s.AwaitReason("pr-db", v1alpha1.ConditionAwake, v1alpha1.ReasonNeeded), "application/pr-api")
	s.StaysIn("pr-db", v1alpha1.StateRunning, 5*time.Second)
	door := entrance(s, "pr-web", 0)
	entrance(s, "pr-api", 0)

	s.Contains(s.Text(s.Run("sleep", "pr")), "environment/pr is Asleep: put to sleep by")
	awaitMembers(s, "db=Asleep api=Asleep web=Asleep web.share=Created")
	s.AwaitReady("environment/pr", v1alpha1.ReasonMembersReady)

	// All three are asked for before any has a pod that could call the next. Only the browser is let go meanwhile.
	script := from.send(door, "GET / HTTP/1.1\r\nHost: shop\r\nAccept: */*\r\n\r")
	browser := from.send(door, "GET / HTTP/1.1\r\nHost: shop\r\nAccept: text/html\r\n\r")
	awaitMembers(s, "db=Waking api=Waking web=Waking web.share=Created")
	s.AwaitText("environment/pr", ".status.why", "connection from "+s.Name+"/caller-")
	s.Contains(s.Text(browser.all()), "503 Service Unavailable", "Content-Type: text/html", `http-equiv="refresh"`)
	runAll()
	s.Contains(s.Text(script.answer()), "GET / HTTP/1.1")

	// What is needed does not wake what needs it.
	s.Text(s.Run("sleep", "pr"))
	query := from.send(entrance(s, "pr-api", 0), "query")
	runEcho(s, "pr-api")
	runEcho(s, "pr-db")
	s.Contains(s.Text(query.answer()), "query")
	awaitMembers(s, "db=Running api=Running web=Asleep web.share=Created")

	s.Contains(s.Text(s.Run("suspend", "pr", "--reason=audit")), "is Stopped")
	s.AwaitText("application/pr-web", ".status.why", "pr is suspended by", "(audit)")
	s.Contains(s.Text(from.send(door, "hello").all()), "it is suspended")
	s.Text(s.Run("wake", "pr", "--wait=false"))
	runAll()
	s.Contains(s.AwaitReason("pr-web", v1alpha1.ConditionAwake, v1alpha1.ReasonNeeded), "environment/pr")
}

func TestBadInputLeavesMembersAlone(t *testing.T) {
	s := withMaker(shared(t))
	good := configMember("settings", "tag: '${{ parameters.tag }}'")
	s.Apply(shopYAML("", good))
	s.Object("Environment", "pr", ofShop)
	s.AwaitReady("environment/pr", v1alpha1.ReasonMembersReady)
	untouched := s.FieldIs(
		"configmap/pr-settings",
		".metadata.resourceVersion",
		s.Text(s.Field("configmap/pr-settings", ".metadata.resourceVersion")),
	)
	s.Apply("{apiVersion: v1, kind: ConfigMap, metadata: {name: pr-theirs}}")

	// Each edit would also change the member that is there.
	for _, c := range []struct{ member, reason, message string }{
		{
			appMember("a", "needs: [b],", "image: a") + "," + appMember("b", "needs: [a],", "image: b"),
			v1alpha1.ReasonInvalidTemplate,
			"a needs b needs a",
		},
		{
			appMember("web", "", "image: '${{ parameters.tga }}'"),
			v1alpha1.ReasonInvalidTemplate,
			"member web: spec.image: there is no ${{ parameters.tga }}",
		},
		{appMember("web", "", "image: web, prot: 80"), v1alpha1.ReasonMemberInvalid, ".spec.prot: field not declared"},
		{appMember("web", "", "image: web, port: 70000"), v1alpha1.ReasonMemberInvalid, "spec.port"},
		{
			appMember("web", "", "job: {template: {spec: {hostPID: true, containers: [{name: a, image: a}]}}}"),
			v1alpha1.ReasonMemberForbidden,
			"access to the host",
		},
		{
			"{name: quota, object: {apiVersion: v1, kind: ResourceQuota}}",
			v1alpha1.ReasonMemberForbidden,
			"give the service account maker that right",
		},
		{
			"{name: space, object: {apiVersion: v1, kind: Namespace}}",
			v1alpha1.ReasonMemberInvalid,
			"member space: a Namespace belongs to no namespace",
		},
		{
			"{name: odd, object: {apiVersion: example.com/v1, kind: Widget}}",
			v1alpha1.ReasonMemberInvalid,
			"member odd: this cluster has no kind Widget",
		},
		{
			"{name: key, object: {apiVersion: v1, kind: Secret, stringData: {pin: 987654321}}}",
			v1alpha1.ReasonMemberInvalid,
			"member key: the Secret is not valid (check",
		},
		{configMember("theirs", ""), v1alpha1.ReasonNameTaken, "member theirs: ConfigMap pr-theirs already exists"},
	} {
		s.Apply(shopYAML("", configMember("settings", "tag: changed"), c.member))
		s.AwaitReady("environment/pr", c.reason, c.message)
		if c.reason == v1alpha1.ReasonInvalidTemplate {
			s.AwaitReady("environmenttemplate/shop", c.reason, c.message)
		}
		s.Must(untouched())
	}
	if events := s.Kube("get", "events", "-o", "yaml"); strings.Contains(events, "987654321") {
		t.Errorf("a Secret's value is in:\n%s", events)
	}
	s.Object("Environment", "pr", ofShop+", parameters: {tag: 1.10, size: big, colour: red}")
	s.Apply(shopYAML("", good))
	s.AwaitReady(
		"environment/pr",
		v1alpha1.ReasonInvalidParameter,
		"tag must be a string",
		"size must be an integer",
		`no parameter "colour"`,
	)
	s.Object("Environment", "pr", "template: shop")
	s.AwaitReady("environment/pr", v1alpha1.ReasonAccountMismatch, "set spec.serviceAccountName to maker")
	s.Object("Environment", "pr", ofShop)
	s.Kube("delete", "envtemplate", "shop")
	s.AwaitReady("environment/pr", v1alpha1.ReasonTemplateNotFound, "no template shop")
	s.Apply(shopYAML("", good))
	s.AwaitReady("environment/pr", v1alpha1.ReasonMembersReady)
	s.Must(untouched())
}

func TestAnEnvironmentGivesItsAuthorsNothingElse(t *testing.T) {
	s := withMaker(shared(t))
	author := userWith(s, "author", "dormouse-edit")
	editor := userWith(s, "editor", "edit")
	apply := func(user client.Client, manifest string) error { return kit.ApplyYAML(s.Ctx, user, s.Name, manifest) }
	env := func(fields string) string { return kit.ObjectYAML("Environment", "pr", ofShop+fields) }
	s.Must(apply(editor, shopYAML("", configMember("settings", ""))))
	s.Refused(apply(author, env("")), "may not have an environment act as the service account maker")
	s.Refused(apply(author, kit.ObjectYAML("Environment", "pr", "template: shop")), "service account default")
	s.Refused(apply(editor, env(", owner: author")), "spec.owner must be your own user name, editor")
	s.Must(apply(editor, env(", owner: editor")))
	s.AwaitReady("environment/pr", v1alpha1.ReasonMembersReady)

	s.Refused(apply(author, shopYAML("", configMember("other", ""))), "may not write a template for the service account maker")
	s.Refused(apply(author, env(", owner: editor, parameters: {tag: mine}")), "service account maker")
	s.Must(apply(author, env(", owner: editor, suspend: true, ttl: 1d")))
	s.Must(apply(author, env(", owner: editor")))
	_, err := s.Kubectl(
		s.Ctx,
		"",
		"patch",
		"-n",
		s.Name,
		"env/pr",
		"--as=author",
		"--subresource=status",
		"--type=merge",
		"-p",
		`{"status": {"revision": "mine"}}`,
	)
	s.Refused(err, "of status, only woken")

	// A template that is rewritten for another account does not get the Environment's.
	s.Must(apply(editor, strings.Replace(shopYAML("", configMember("other", "")), "maker", "weaker", 1)))
	s.AwaitReady("environment/pr", v1alpha1.ReasonAccountMismatch)
	s.Gone("pr-other", &corev1.ConfigMap{})
}

func TestEnvironmentsEndOnTime(t *testing.T) {
	s := withMaker(shared(t))
	userWith(s, "ada", "edit")
	s.Apply(shopYAML("maxTTL: 7d,", configMember("settings", "tag: '${{ parameters.tag }}'")))
	s.Object("Environment", "brief", ofShop+", ttl: 20s")

	for flag, refusal := range map[string]string{
		"--ttl=8d":       "at most 7d",
		"--ttl=soon":     "not a lifetime",
		"--set=size=big": "size must be an integer",
		"--set=tag":      "NAME=VALUE",
	} {
		_, err := s.Run("env", "create", "shop", flag)
		s.Refused(err, refusal)
	}
	const hostile = "a\nb: {c: \"${{ parameters.size }}\"}"
	s.Contains(
		s.Text(s.Run("env", "create", "shop", "--name=pr", "--ttl=3d", "--set=tag="+hostile, "--as=ada")),
		"environment/pr ready",
		"ConfigMap",
	)
	s.Must(s.FieldIs("configmap/pr-settings", ".data.tag", hostile)())
	s.Text(s.Run("env", "create", "shop"))
	mine := s.Text(s.Run("env", "list", "--mine", "--as=ada"))
	if strings.Count(mine, "\n") != 2 || !strings.Contains(mine, "in 2d23h") {
		t.Errorf("ada has:\n%s", mine)
	}
	s.Contains(s.Text(s.Run("env", "extend", "pr", "--by=2d")), "now ends in 4d23h")
	_, err := s.Run("env", "extend", "pr", "--by=3d")
	s.Refused(err, "at most 7d")
	s.Object("Environment", "pr", ofShop+", ttl: 3d")
	s.AwaitField("environment/pr", ".status.expiresAt", s.Text(s.Field("environment/pr", ".spec.extendedUntil")))

	s.Gone("brief", &v1alpha1.Environment{})
	s.Gone("brief-settings", &corev1.ConfigMap{})
	s.Contains(s.Kube("get", "events", "--field-selector=involvedObject.name=brief"), "ExpiresSoon", "dormouse env extend")
}

func TestAnEnvironmentTakesBackItsMembersAndThenWritesNothing(t *testing.T) {
	// The account has no more rights than the manual says that it needs.
	s := alone(t)
	s.Kube("create", "role", "maker", "--verb=get,create,patch,delete", "--resource=secrets,jobs,applications")
	s.Kube("create", "role", "owned", "--verb=update", "--resource=environments/finalizers")
	for _, role := range []string{"maker", "owned"} {
		s.Kube("create", "rolebinding", role, "--role="+role, "--serviceaccount="+s.Name+":maker")
	}
	manifest := shopYAML("", "{name: key, object: {apiVersion: v1, kind: Secret, stringData: {pin: '1'}}}", "{name: seed, "+memberJob+"}",
		appMember("db", "",
			"image: db, port: 80, suspend: false, resources: {requests: {cpu: '0.5'}}, storage: {mountPath: /data, size: 1Gi}"),
	) + "---\n" + kit.ObjectYAML("Environment", "pr", ofShop)
	s.Apply(manifest)
	runEcho(s, "pr-db")
	finishJob(s, "pr-seed")
	s.AwaitReady("environment/pr", v1alpha1.ReasonMembersReady)
	members := map[string]string{"secret/pr-key": "", "job/pr-seed": "", "application/pr-db": "", "persistentvolumeclaim/pr-db": ""}
	for name := range members {
		members[name] = s.Text(s.Field(name, ".metadata.uid"))
	}

	// This leaves what a restore from a backup does: a new UID, no status, and members with no owner.
	s.Kube("delete", "env/pr", "--cascade=orphan")
	s.Apply(manifest)
	s.AwaitReady("environment/pr", v1alpha1.ReasonMembersReady)
	for name, uid := range members {
		s.AwaitField(name, ".metadata.uid}{.metadata.ownerReferences[*].uid", uid+s.Text(s.Field("environment/pr", ".metadata.uid")))
	}

	writes := func() (sum float64) {
		metrics := s.Kube("get", "--raw=/metrics")
		return kit.Sum(metrics, "apiserver_request_total", `verb="APPLY"`) +
			kit.Sum(metrics, "apiserver_request_total", `verb="PUT"`, `resource="environment`)
	}
	// The count is the whole server's, so earlier tests' objects must have gone. The last members' events may still bring a pass.
	s.Eventually(func() error {
		if ending := s.Kube("get", "namespaces", "--field-selector=status.phase=Terminating", "-o", "name"); ending != "" {
			return fmt.Errorf("%s are still being deleted", ending)
		}
		return nil
	})
	var before float64
	for now := writes(); now != before; now = writes() {
		before = now
		time.Sleep(time.Second)
	}
	s.Apply(manifest)
	replaceController(s)
	// The template's controller starts with the Environment's, so this shows that the new one leads.
	s.Apply(strings.Replace(shopYAML("", configMember("a", "")), `"shop"`, "other", 1))
	s.AwaitReady("environmenttemplate/other", v1alpha1.ReasonTemplateValid)
	s.Throughout(time.Second, func() error {
		const expected = 4
		if count := writes() - before; count > expected {
			return fmt.Errorf("there were %v writes, want only this test's three and one of status", count)
		}
		return nil
	})
}
