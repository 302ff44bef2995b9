// Package standard implements the components of the built-in module, which is named standard.
package standard

import (
	"context"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/flow/component"
	"dormouse.dev/dormouse/internal/flow/engine"
	"dormouse.dev/dormouse/internal/flow/value"
)

// Catalog returns the standard module's components.
func Catalog() engine.Catalog {
	define := component.Define[none]
	return engine.Catalog{Module: v1alpha1.StandardModule, Components: []component.Definition{
		component.Define(Signal, "Starts a run when it is sent a signal, and emits the context.", signal),
		component.Define("ticker", "Emits its context, waits for the run, pauses, and repeats.", ticker),
		component.Define("cron", "Emits its context on a schedule.", cronNode),

		define("modify", "Emits the context that its edge has built.", modify),
		component.Define("router", "Emits the context at the route of the first condition that holds.", router),
		define("delay", "Holds the sender for a time, then emits the context.", delay),
		component.Define("async", "Releases the sender at once, and emits the context in the background.", async),
		component.Define("retry", "Waits before another round of a loop, or gives up.", retryLoop),
		define("debug", "Prints what it gets.", debug),
		define("display", "Shows a text in its FlowNode's status.metadata.", display),

		define("split", "Emits the items of an array one at a time, until one brings a reply.", split),
		component.Define("collect", "Gathers the items of a split into an array again.", collect),
		component.Define("array_filter", "Keeps the items for which an expression holds.", arrayFilter),
		define("array_get", "Picks one item, counting from 1.", arrayGet),
		define("group_by", "Groups items by the value at a path.", groupBy),
		component.Define("kv", "Keeps a few small documents, shared by all replicas.", keyValue),

		define("json_decode", "Parses JSON text.", jsonDecode),
		define("json_encode", "Writes JSON text.", jsonEncode),
		component.Define("csv_decode", "Parses CSV into objects.", csvDecode),
		component.Define("csv_encode", "Writes objects as CSV.", csvEncode),
		component.Define("text_chunk", "Cuts a text into pieces that overlap.", textChunk),
		component.Define("go_template", "Renders a Go template.", goTemplate),
		component.Define("js_eval", "Runs JavaScript, within limits of time and memory.", jsEval),
		define("hash", "Computes a digest or an HMAC.", hashNode),
		component.Define("hmac_verify", "Checks a webhook's signature.", hmacVerify),

		component.Define("http_server", "Emits each HTTP request, and answers with what reaches its response port.", httpServer),
		component.Define("http_client", "Makes an HTTP request.", httpClient),
		define("auth_header_parser", "Reads the user and password of Basic authentication.", authHeaderParser),
		component.Define("slack_send", "Posts a message to Slack.", slackSend),
		component.Define("smtp_send", "Sends an email.", smtpSend),

		define("kube_apply", "Applies any Kubernetes object.", kubeApply),
		define("kube_get", "Reads a Kubernetes object, or lists several.", kubeGet),
		define("kube_delete", "Deletes a Kubernetes object.", kubeDelete),
		define("kube_wait", "Waits until a Kubernetes object has a condition, or an expression holds for it.", kubeWait),
		component.Define("kube_watch", "Emits each change of some Kubernetes objects.", kubeWatch),
		define("wake", "Wakes anything of Dormouse's, and waits until it runs.", wake),
		define("sleep", "Puts anything of Dormouse's to sleep.", sleep),
	}}
}

// Signal is the component that dormouse flow run and flow send look for.
const Signal = "signal"

// none is the settings type of a component that has no settings.
type none struct{}

// withContext adds the field context to a message. A component copies it from its input to its output, so that a flow
// can pass earlier data down a chain of nodes.
type withContext struct {
	Context value.Value `json:"context"`
}

// transform declares an input and an output, and emits the result of convert for each message.
func transform[In, Out component.Message](n *component.Node, input, output string, convert func(context.Context, In) (Out, error)) {
	out := component.Output[Out](n, output)
	component.Forward(n, input, func(ctx context.Context, message In) (value.Value, error) {
		converted, err := convert(ctx, message)
		if err != nil {
			return value.Value{}, err
		}
		return out.Emit(ctx, converted)
	})
}

// invalid marks err as caused by the content of the message.
func invalid(err error) error { return component.Coded(component.CodeInvalidMessage, err) }
