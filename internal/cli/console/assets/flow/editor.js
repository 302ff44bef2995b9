// @ts-check
// The flow editor: a draft, its graph, and saving it.
/** @import {CheckedFlow, Draft, Offer, Ports, Ref, RunSummary, SignalState, Spec, StoredFlow} from "../types.js" */
/** @import {Selection} from "./graph.js" */
import { Fragment, h } from "preact";
import { useRef, useState } from "preact/hooks";
import { call, flowPath, path } from "../api.js";
import { useAction, useLoad } from "../hooks.js";
import { linkTo, wayOnward } from "../route.js";
import { blank, button, Dialog, failed, iconButton, loading, notice, unavailable } from "../widgets.js";
import { Debug } from "./debug.js";
import { useDraft } from "./draft.js";
import { Fire } from "./fire.js";
import { Graph } from "./graph.js";
import { edgeForm, flowForm, nodeForm, severalForm } from "./inspector.js";
import { useEditorKeys } from "./keys.js";
import { Palette } from "./palette.js";
import { clusterProblems, Problems } from "./problems.js";
import { Runs, useRuns } from "./runs.js";
import { Conflict, SaveAs } from "./saving.js";
import { add, copyFor, edgeID, extract, newEdge, newNode, nodeOf, offerFor, portOf, removeNodes, replaceEdge } from "./spec.js";

/** @type {StoredFlow} */
const notInCluster = { spec: {}, status: {}, ports: {} };

/** @param {{target: Ref, version?: string, can?: string[]}} props With no version, the flow is yet to be created, or has been deleted. */
export function Editor({ target, version, can = ["save"] }) {
  const [saves, setSaves] = useState(0);
  const stored = useLoad(
    async () => (version ? /** @type {StoredFlow} */ (await call("GET", flowPath(target))) : notInCluster),
    [version, saves],
  );
  const offers = useLoad(() => /** @type {Promise<Offer[]>} */ (call("GET", path("components", target.namespace))), []);
  const failure = stored.failure ?? offers.failure;
  if (!stored.value || !offers.value) return failure ? unavailable(failure) : loading();
  return h(Loaded, { target, loaded: stored.value, offers: offers.value, can, reload: () => setSaves(saves + 1) });
}

/** Returns the ports of each node, from the first of sources that has them. @param {Spec} spec @param {Offer[]} offers @param {...(Ports | undefined)} sources @returns {Ports} */
function portsOf(spec, offers, ...sources) {
  const entries = (spec.nodes ?? []).map((node) => {
    const source = sources.find((one) => one && Object.hasOwn(one, node.name));
    return [node.name, source?.[node.name] ?? offerFor(offers, node)?.ports];
  });
  return Object.fromEntries(entries);
}

/** Follows a signal until its run has ended. @param {Ref} target @param {number} tick @param {(run: string) => void} onEnd */
function useSignal(target, tick, onEnd) {
  const [signal, setSignal] = useState(/** @type {SignalState | undefined} */ (undefined));
  const { failure } = useLoad(async () => {
    if (!signal || signal.finished) return;
    /** @type {SignalState} */
    const now = await call("GET", flowPath(target, "signals", signal.name));
    setSignal((last) => (last?.name === now.name ? now : last));
    if (now.finished && now.run) onEnd(now.run);
  }, [signal?.name, tick]);
  return { signal, setSignal, failure };
}

/** @param {{target: Ref, loaded: StoredFlow, offers: Offer[], can: string[], reload: () => void}} props */
function Loaded({ target, loaded, offers, can, reload }) {
  // What was just saved stands in for what was loaded, until that has been loaded again.
  const [saved, setSaved] = useState(/** @type {{over: StoredFlow, written: Draft} | undefined} */ (undefined));
  const isBehind = saved?.over === loaded || (saved?.written.uid === loaded.uid && (saved?.written.generation ?? 0) > (loaded.generation ?? 0));
  const stored = saved && isBehind ? { ...loaded, ...saved.written, clusterProblems: [] } : loaded;
  const draft = useDraft(target, stored);
  const { spec, mistakes } = draft;

  const [selection, setSelection] = useState(/** @type {Selection} */ ({}));
  const [panel, setPanel] = useState("Edit");
  const [dialog, setDialog] = useState("");
  const [runID, setRunID] = useState("");
  const [refusal, setRefusal] = useState("");
  const form = useRef(/** @type {HTMLFormElement | null} */ (null));
  const action = useAction();
  const runs = useRuns(target, Boolean(stored.uid));
  const { signal, setSignal, failure: signalFailure } = useSignal(target, runs.tick, setRunID);
  const checked = useLoad(
    async () => ({ .../** @type {CheckedFlow} */ (await call("POST", flowPath(target, "check"), { spec })), of: spec }),
    [spec],
  );
  const ports = portsOf(spec, offers, checked.value?.ports, stored.ports);
  const problems = [...(checked.value?.problems ?? []), ...clusterProblems(stored, spec)];
  const selectedNodes = spec.nodes?.filter(({ name }) => selection.nodes?.includes(name)) ?? [];
  const selectedNames = selectedNodes.map(({ name }) => name);
  const selectedEdge = spec.edges?.find((edge) => edgeID(edge) === selection.edge);

  /** @param {Selection} next */
  const onSelect = (next) => {
    setSelection(next);
    setRefusal("");
    if (next.nodes || next.edge) setPanel("Edit");
  };
  const onRemove = () => {
    if (selectedEdge) draft.edit((content) => replaceEdge(content, edgeID(selectedEdge)));
    else if (selectedNames.length > 0) draft.edit((content) => removeNodes(content, selectedNames));
    setSelection({});
  };
  /** @param {string} from @param {string} to @param {string} [instead] An edge to move there, with its configuration. */
  const onConnect = (from, to, instead) => {
    const id = edgeID({ from, to });
    const moved = spec.edges?.find((edge) => edgeID(edge) === instead);
    const exists = spec.edges?.some((edge) => edgeID(edge) === id);
    if (exists && moved && id !== instead) return setRefusal(`There is already an edge ${id}. Remove that one first.`);
    const input = ports[nodeOf(to)]?.find((port) => !port.source && port.name === portOf(to));
    if (!exists && moved) draft.edit((content) => replaceEdge(content, edgeID(moved), { ...moved, from, to }));
    else if (!exists) draft.edit((content) => add(content, { edges: [newEdge(from, to, input)] }));
    return onSelect({ edge: id });
  };
  /** @param {Spec} part */
  const insert = (part) => {
    draft.edit((content) => add(content, part));
    onSelect({ nodes: part.nodes?.map(({ name }) => name) });
  };
  const close = () => setDialog("");
  const discard = () => {
    draft.discard();
    action.clear();
    close();
  };
  /** Goes to the first text that is not a value yet, and reports whether there is any. */
  const showMistake = () => {
    const [first] = mistakes;
    if (!first) return false;
    onSelect(first.edge ? { edge: first.edge } : { nodes: first.node ? [first.node] : [] });
    setRefusal("Nothing was saved. Correct what you typed, or take it back.");
    requestAnimationFrame(() => form.current?.reportValidity());
    return true;
  };
  /** @param {{uid?: string, generation?: number}} over The version to replace. With no uid, the flow is created. */
  const save = ({ uid, generation }) => {
    if (!draft.edited || showMistake()) return;
    setRefusal("");
    action.run(async () => {
      const goTo = wayOnward("replace");
      /** @type {Draft} */
      const written = await call("PUT", flowPath(target), { uid, generation, spec }).finally(reload);
      draft.saved(spec, written);
      setSaved({ over: loaded, written });
      if (!uid) goTo(linkTo(target));
    });
  };
  const isDeleted = draft.overtaken && !stored.uid;
  const saveOverBase = () => save(isDeleted ? {} : draft.base);
  useEditorKeys({
    selected: () => extract(spec, selectedNames),
    paste: (part) => (part ? insert(copyFor(spec, part)) : setRefusal("The clipboard has no nodes. Copy some here, or a Flow as JSON.")),
    remove: onRemove,
    selectAll: () => onSelect({ nodes: spec.nodes?.map(({ name }) => name) }),
    undo: draft.undo,
    redo: draft.redo,
    save: saveOverBase,
  });

  /** @param {string} [kind] */
  const addButton = (kind) => button("Add node", () => setDialog("add"), { icon: "plus", class: kind });
  const toolbar = () =>
    h(
      "div",
      { class: "bar tools" },
      h(
        "div",
        { class: "actions" },
        addButton(),
        iconButton("undo", "Undo", draft.undo, !draft.canUndo),
        iconButton("redo", "Redo", draft.redo, !draft.canRedo),
        button("Manifest", () => setDialog("manifest")),
        can.includes("fire") && button("Fire signal…", () => setDialog("fire"), {
          icon: "play",
          disabled: !stored.uid || draft.edited,
          title: draft.edited ? "Save first: a signal runs what is in the cluster" : undefined,
        }),
      ),
      h(
        "div",
        { class: "actions" },
        h("small", { role: "status" }, draft.edited ? "Unsaved changes" : stored.uid ? "Saved" : "Not created yet"),
        draft.edited && button("Discard", discard),
        can.includes("save")
          ? [
              button("Save as…", () => showMistake() || setDialog("saveAs")),
              button("Save", saveOverBase, { class: "primary", disabled: !draft.edited }),
            ]
          : h("small", null, "You may not change this flow."),
      ),
    );
  const warning = () => {
    if (refusal) return notice("error", refusal);
    if (isDeleted && !action.failure) return notice("warning", "Your edits are still here. Save creates the flow again.");
    if (!draft.overtaken || isDeleted || action.busy) return failed(action.failure ?? checked.failure ?? signalFailure);
    return notice(
      "warning",
      h("span", null, h("strong", null, "Someone else has changed this flow. "), "Your edits are not saved, and theirs are untouched."),
      button("Compare", () => setDialog("conflict")),
    );
  };

  const run = panel === "Runs" ? runs.list?.runs.find(({ id }) => id === runID) : undefined;
  /** A run of another generation may have taken other edges, so it is not drawn. @param {RunSummary | undefined} one */
  const fitsGraph = (one) => !one?.generation || one.generation === draft.base.generation;
  const inspector = () => {
    const editing = { draft, ports, offers, onSelect, onConnect, onRemove, onDuplicate: () => insert(copyFor(spec, extract(spec, selectedNames))) };
    const [node, second] = selectedNodes;
    const fields = () => {
      if (second) return severalForm(editing, selectedNames);
      if (node) return nodeForm(editing, node);
      return selectedEdge ? edgeForm(editing, selectedEdge) : flowForm(editing);
    };
    // A node or an edge is known by its place here, so that its form stays while it is renamed or moved.
    const key = node ? `node ${spec.nodes?.indexOf(node)}` : selectedEdge && `edge ${spec.edges?.indexOf(selectedEdge)}`;
    return h("form", { ref: form, key, class: "inspector", onSubmit: (/** @type {Event} */ event) => event.preventDefault() }, fields());
  };
  /** @param {string} id */
  const onOpenRun = (id) => {
    setRunID(id);
    setPanel("Runs");
  };
  const aside = () =>
    h(
      "aside",
      null,
      h(
        "div",
        { class: "segmented" },
        ["Edit", "Runs", "Debug"].map((name) =>
          h("button", { "aria-pressed": name === panel, disabled: name !== "Edit" && !stored.uid, onClick: () => setPanel(name) }, name),
        ),
      ),
      signal && !signal.finished && notice("info", `The signal is under way. ${signal.message ?? "No module has taken it yet."}`),
      signal?.finished && panel === "Runs" && runID === signal.run && !run && notice("info", signal.message),
      panel === "Edit" && inspector(),
      panel === "Runs" && h(Runs, { target, generation: stored.generation, runs, open: run, onOpen: setRunID }),
      panel === "Debug" && h(Debug, { runs, onOpenRun }),
    );

  /** @type {Record<string, () => import("preact").ComponentChildren>} */
  const dialogs = {
    add: () =>
      h(Palette, {
        offers,
        onClose: close,
        onPick(offer) {
          insert({ nodes: [newNode(spec, offer)] });
          close();
        },
      }),
    fire: () =>
      h(Fire, {
        target,
        stored,
        ports,
        hasProblems: problems.length > 0,
        onClose: close,
        onFired(state) {
          setSignal(state);
          if (panel === "Edit") setPanel("Runs");
          close();
        },
      }),
    manifest: () =>
      h(Dialog, { title: "Manifest", wide: true, onClose: close }, h("pre", { class: "card text", tabIndex: 0 }, checked.value?.yaml)),
    saveAs: () => h(SaveAs, { target, spec, onSaved: draft.forget, onClose: close }),
    conflict: () =>
      h(Conflict, {
        target,
        mine: spec,
        theirs: stored,
        onClose: close,
        onTake: discard,
        onReplace(theirs) {
          close();
          save(theirs);
        },
      }),
  };
  return h(
    Fragment,
    null,
    toolbar(),
    warning(),
    h(
      "div",
      { class: "card editor", "aria-busy": checked.value?.of !== spec && !checked.failure },
      spec.nodes?.length
        ? h(Graph, {
            spec,
            ports,
            problems: [...mistakes, ...problems],
            displayed: runs.list?.displayed ?? {},
            selection,
            run: fitsGraph(run) ? run : undefined,
            moving: runs.moving.filter(fitsGraph),
            onSelect,
            onConnect,
            onRemove,
          })
        : blank("Flow", "No nodes yet", "A run begins at a signal, a cron or an http_server.", addButton("primary")),
      aside(),
      h(Problems, {
        problems,
        mistakes,
        onSelect,
        onDrop(mistake) {
          draft.edit((content) => ({ ...content, mistakes: content.mistakes.filter((one) => one !== mistake) }));
          setRefusal("");
        },
      }),
    ),
    dialogs[dialog]?.(),
  );
}
