// @ts-check
// The flow editor: a draft, its graph, and saving it.
/** @import {CheckedFlow, Draft, Offer, Ports, Ref, SignalState, Spec, StoredFlow} from "../types.js" */
/** @import {Selection} from "./graph.js" */
import { Fragment, h } from "preact";
import { useRef, useState } from "preact/hooks";
import { call, flowPath, path } from "../api.js";
import { count } from "../format.js";
import { useAction, useLoad } from "../hooks.js";
import { linkTo } from "../route.js";
import { blank, button, Dialog, failed, loading, notice, unavailable } from "../widgets.js";
import { Conflict, Fire, Palette } from "./dialogs.js";
import { Graph } from "./graph.js";
import { edgeForm, flowForm, nodeForm } from "./inspector.js";
import { Runs, useRuns } from "./runs.js";
import { addEdge, addNode, edgeID, nodeOf, offerFor, portOf, removeNode, replaceEdge } from "./spec.js";

/** @type {Map<string, Draft>} Unsaved edits outlast a visit to another page. */
const drafts = new Map();
addEventListener("beforeunload", (event) => drafts.size > 0 && event.preventDefault());

/** @type {StoredFlow} */
const unsaved = { spec: {}, status: {}, ports: {} };

/** @param {{target: Ref, version?: string}} props With no version, the flow is yet to be created. */
export function Editor({ target, version }) {
  const [saves, setSaves] = useState(0);
  const stored = useLoad(
    async () => (version ? /** @type {StoredFlow} */ (await call("GET", flowPath(target))) : unsaved),
    [version, saves],
  );
  const offers = useLoad(() => /** @type {Promise<Offer[]>} */ (call("GET", path("components", target.namespace))), []);
  const failure = stored.failure ?? offers.failure;
  if (!stored.value || !offers.value) return failure ? unavailable(failure) : loading();
  return h(Loaded, { target, stored: stored.value, offers: offers.value, reload: () => setSaves(saves + 1) });
}

/** @param {{target: Ref, stored: StoredFlow, offers: Offer[], reload: () => void}} props */
function Loaded({ target, stored, offers, reload }) {
  const key = `${stored.uid ? "stored" : "new"}/${target.namespace}/${target.name}`,
    [draft, keepDraft] = useState(drafts.get(key));
  /** @param {Draft} [next] */
  const setDraft = (next) => (next ? drafts.set(key, next) : drafts.delete(key), keepDraft(next));
  // What was just saved stands in for what was loaded, until that has caught up.
  const [saved, setSaved] = useState(/** @type {Draft | undefined} */ (undefined));
  const latest = saved && saved.uid === stored.uid && (saved.generation ?? 0) > (stored.generation ?? 0) ? saved : stored;
  const { uid, generation, spec } = draft ?? latest,
    overtaken = uid !== latest.uid || generation !== latest.generation;

  const [selection, setSelection] = useState(/** @type {Selection} */ ({})),
    [panel, setPanel] = useState("Edit"),
    [dialog, setDialog] = useState("");
  const [runID, setRunID] = useState(""),
    [signal, setSignal] = useState(/** @type {SignalState | undefined} */ (undefined));
  const runs = useRuns(target, Boolean(stored.uid)),
    action = useAction(),
    form = useRef(/** @type {HTMLFormElement | null} */ (null));
  const checked = useLoad(
    async () => ({ .../** @type {CheckedFlow} */ (await call("POST", flowPath(target, "check"), { spec })), of: spec }),
    [spec],
  );
  const fired = useLoad(async () => {
    if (!signal || signal.finished) return;
    /** @type {SignalState} */
    const now = await call("GET", flowPath(target, "signals", signal.name));
    setSignal((last) => (last?.name === now.name ? now : last));
    if (now.finished && now.run) setRunID(now.run);
  }, [signal?.name, runs.tick]);

  /** @param {Ports | undefined} among @param {string} name */
  const own = (among, name) => (among && Object.hasOwn(among, name) ? among[name] : undefined);
  /** @type {Ports} */
  const ports = Object.fromEntries(
    (spec.nodes ?? []).map((node) => [
      node.name,
      own(checked.value?.ports, node.name) ?? own(stored.ports, node.name) ?? offerFor(offers, node)?.ports,
    ]),
  );
  // The cluster also knows of Secrets and of other modules, but only for what has been saved.
  const reported = !draft && stored.status.observedGeneration === generation ? stored.status.problems : undefined,
    problems = reported ?? checked.value?.problems ?? [];

  /** @param {Spec} next */
  const onChange = (next) => setDraft({ uid, generation, spec: next });
  /** @param {Selection} next */
  const onSelect = (next) => (setSelection(next), (next.node || next.edge) && setPanel("Edit"));
  const onRemove = () => {
    if (selection.node) onChange(removeNode(spec, selection.node));
    if (selection.edge) onChange(replaceEdge(spec, selection.edge));
    setSelection({});
  };
  /** @param {string} from @param {string} to */
  const onConnect = (from, to) => {
    onChange(
      addEdge(
        spec,
        from,
        to,
        ports[nodeOf(to)]?.find((port) => !port.source && port.name === portOf(to)),
      ),
    );
    onSelect({ edge: edgeID({ from, to }) });
  };
  const close = () => setDialog(""),
    discard = () => (setDraft(), action.clear(), close());
  /** @param {{uid?: string, generation?: number}} over */
  const save = (over) =>
    form.current?.reportValidity() !== false &&
    action.run(async () => {
      /** @type {Draft} */
      const written = await call("PUT", flowPath(target), { uid: over.uid, generation: over.generation, spec }).finally(reload);
      const typedSince = drafts.get(key) !== draft ? drafts.get(key) : undefined;
      setSaved(written);
      setDraft(over.uid && typedSince ? { ...written, spec: typedSince.spec } : undefined);
      if (!over.uid) location.replace(linkTo(target));
    });

  const editing = { spec, ports, offers, onChange, onSelect, onRemove },
    run = panel === "Runs" ? runs.list?.runs.find(({ id }) => id === runID) : undefined;
  const at = spec.nodes?.findIndex(({ name }) => name === selection.node) ?? -1,
    node = spec.nodes?.[at],
    edge = spec.edges?.find((one) => edgeID(one) === selection.edge);
  const addButton = (kind = "") => button("Add node", () => setDialog("add"), { icon: "plus", class: kind });
  return h(
    Fragment,
    null,
    h(
      "div",
      { class: "bar tools" },
      h(
        "div",
        { class: "actions" },
        addButton(),
        button("Manifest", () => setDialog("manifest")),
        button("Fire signal…", () => setDialog("fire"), {
          icon: "play",
          disabled: !stored.uid || Boolean(draft),
          title: draft ? "Save first: a signal runs what is in the cluster" : undefined,
        }),
      ),
      h(
        "div",
        { class: "actions" },
        h("small", { role: "status" }, draft ? "Unsaved changes" : stored.uid ? "Saved" : "Not created yet"),
        draft && button("Discard", discard),
        button("Save", () => save({ uid, generation }), { class: "primary", disabled: !draft }),
      ),
    ),
    overtaken && !action.busy
      ? notice(
          "warning",
          h("span", null, h("strong", null, "Someone else has changed this flow. "), "Your edits are not saved, and theirs are untouched."),
          button("Compare", () => setDialog("conflict")),
        )
      : failed(action.failure ?? checked.failure ?? fired.failure),
    h(
      "div",
      { class: "card editor", "aria-busy": checked.value?.of !== spec && !checked.failure },
      spec.nodes?.length
        ? h(Graph, { spec, ports, problems, selection, run, moving: runs.moving, onSelect, onConnect, onRemove })
        : blank("Flow", "No nodes yet", "A run begins at a signal, a cron or an http_server.", addButton("primary")),
      h(
        "aside",
        null,
        h(
          "div",
          { class: "segmented" },
          ["Edit", "Runs"].map((name) =>
            h("button", { "aria-pressed": name === panel, disabled: name === "Runs" && !stored.uid, onClick: () => setPanel(name) }, name),
          ),
        ),
        signal && !signal.finished && notice("info", `The signal is under way. ${signal.message ?? "No module has taken it yet."}`),
        signal?.finished && panel === "Runs" && runID === signal.run && !run && notice("info", signal.message),
        panel === "Runs"
          ? h(Runs, { target, runs, open: run, onOpen: setRunID })
          : // A node is known by its place here, so that its form stays while it is renamed.
            h(
              "form",
              {
                ref: form,
                key: node ? at : selection.edge,
                class: "inspector",
                onSubmit: (/** @type {Event} */ event) => event.preventDefault(),
              },
              node ? nodeForm(editing, node) : edge ? edgeForm(editing, edge) : flowForm(editing),
            ),
      ),
      problems.length > 0 &&
        h(
          "section",
          { class: "problems", "aria-live": "polite" },
          h("h2", null, count(problems.length, "problem")),
          problems.map((problem) =>
            h(
              "button",
              { class: "quiet", onClick: () => onSelect(problem.edge ? { edge: problem.edge } : { node: problem.node }) },
              h("code", null, problem.edge ?? problem.node),
              problem.message,
            ),
          ),
        ),
    ),

    dialog === "add" &&
      h(Palette, {
        offers,
        onClose: close,
        onPick(offer) {
          const added = addNode(spec, offer);
          onChange(added.spec);
          onSelect({ node: added.name });
          close();
        },
      }),
    dialog === "fire" &&
      h(Fire, { target, spec, ports, onClose: close, onFired: (state) => (setSignal(state), setPanel("Runs"), close()) }),
    dialog === "manifest" &&
      h(Dialog, { title: "Manifest", wide: true, onClose: close }, h("pre", { class: "card text", tabIndex: 0 }, checked.value?.yaml)),
    dialog === "conflict" &&
      h(Conflict, { target, mine: spec, theirs: latest, onClose: close, onTake: discard, onReplace: (theirs) => (close(), save(theirs)) }),
  );
}
