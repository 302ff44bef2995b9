// @ts-check
// A flow's recent runs, and the steps of one.
/** @import {Ref, Run, RunList, RunSummary, Span} from "../types.js" */
import { h } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import { call, flowPath } from "../api.js";
import { count, length, took, words } from "../format.js";
import { useAction, useClock, useLoad } from "../hooks.js";
import { pretty } from "../json.js";
import { badge, button, failed, loading, notice, select, when } from "../widgets.js";
import { hopMillis } from "./graph.js";

const movingAtOnce = 8;

/** Polls for runs, since modules offer no watch. Those that are new are moving for a moment. @param {Ref} target @param {boolean} exists */
export function useRuns(target, exists) {
  const { now, tick } = useClock(),
    [moving, setMoving] = useState(/** @type {RunSummary[]} */ ([]));
  const { value: list, failure } = useLoad(
    async () => (exists ? /** @type {RunList} */ (await call("GET", flowPath(target, "runs"))) : undefined),
    [tick, exists],
  );
  const seen = useRef(/** @type {Set<string> | undefined} */ (undefined));
  /** @param {RunSummary[]} runs */
  const play = (runs) => {
    setMoving((before) => [...before.filter((old) => !runs.some((run) => run.id === old.id)), ...runs].slice(-movingAtOnce));
    for (const run of runs)
      setTimeout(() => setMoving((before) => before.filter((old) => old !== run)), (run.edges.length + 2) * hopMillis);
  };
  useEffect(() => {
    if (!list) return;
    const known = seen.current,
      fresh = known ? list.runs.filter((run) => !known.has(run.id)) : [];
    if (fresh.length > 0) play(fresh.slice(0, movingAtOnce));
    seen.current = new Set(list.runs.map((run) => run.id));
  }, [list]);
  return { list, failure: failure ?? list?.failure, moving, play, now, tick };
}

/** Date.parse alone drops what is under a millisecond, as most steps are. @param {string} time */
const instant = (time) => Date.parse(time.replace(/\.\d+/, "")) + 1000 * Number(/\.\d+/.exec(time)?.[0] ?? 0);

/** @param {{start: string, end: string}} of */
const lengthOf = (of) => Math.max(0, instant(of.end) - instant(of.start));

/** @param {Run} run @param {Span} span */
function step(run, span) {
  const whole = Math.max(0.001, lengthOf(run)),
    left = (100 * (instant(span.start) - instant(run.start))) / whole;
  return h(
    "details",
    { key: span.id, class: "step", open: Boolean(span.error) || (run.spans?.length ?? 0) <= 6 },
    h(
      "summary",
      null,
      h("strong", null, `${span.node}:${span.port}`),
      span.attempts > 1 && h("small", null, count(span.attempts, "attempt")),
      h(
        "div",
        { class: "strip" },
        h("i", {
          class: span.error ? "failed" : "awake",
          style: { left: `${Math.min(98, left)}%`, width: `${Math.max(2, (100 * lengthOf(span)) / whole)}%` },
        }),
      ),
      h("small", null, took(lengthOf(span))),
    ),
    span.error && h("p", { class: "mistake" }, span.error),
    span.captured
      ? h("pre", { class: "text", tabIndex: 0 }, pretty(span.payload ?? null))
      : h("small", null, "Its message was not kept."),
  );
}

/** @param {{target: Ref, summary: RunSummary}} props */
function Steps({ target, summary }) {
  const { value: run, failure } = useLoad(
      () => /** @type {Promise<Run>} */ (call("GET", flowPath(target, "runs", summary.id))),
      [summary.steps, summary.end, summary.state],
    ),
    action = useAction();
  if (!run) return failed(failure) ?? loading();
  return h(
    "div",
    { class: "steps" },
    h(
      "div",
      { class: "bar" },
      h("code", null, run.id),
      Boolean(summary.storedFailures) &&
        button("Retry failed steps", () => action.run(() => call("POST", flowPath(target, "runs", run.id, "retry")))),
    ),
    failed(action.failure),
    run.failures?.map((one) => notice("error", `Failed at ${one.node}: ${one.message}`)),
    run.spans?.map((span) => step(run, span)),
  );
}

/** @param {RunSummary} run */
const triggerOf = ({ trigger }) => (trigger ? [trigger.node, trigger.summary].filter(Boolean).join(" ") : "a stored step");

/** @param {RunSummary} run @param {string} search */
function matches(run, search) {
  const failures = run.failures?.map((one) => `${one.node} ${one.message}`) ?? [];
  const text = [run.id, triggerOf(run), run.trigger?.statusCode, ...failures].join(" ").toLowerCase();
  return search
    .toLowerCase()
    .split(" ")
    .every((word) => text.includes(word));
}

/** @param {{target: Ref, generation?: number, runs: ReturnType<typeof useRuns>, open?: RunSummary, onOpen: (id: string) => void}} props */
export function Runs({ target, generation, runs: { list, failure, play, now }, open, onOpen }) {
  const action = useAction();
  const [search, setSearch] = useState("");
  const [state, setState] = useState("");
  const left = (list?.capturedUntil ?? 0) - now;
  const shown = list?.runs.filter((run) => run === open || (run.state.startsWith(state) && matches(run, search)));
  /** @type {[string, string][]} */
  const states = ["Running", "Succeeded", "SucceededAfterRetry", "Failed"].map((one) => [one, words(one)]);
  /** @param {RunSummary} run */
  const toggle = (run) => {
    onOpen(run === open ? "" : run.id);
    if (run !== open) play([run]);
  };
  /** @param {RunSummary} run */
  const row = (run) => {
    const isEarlier = Boolean(run.generation) && run.generation !== generation;
    return h(
      "div",
      { key: run.id, class: "run" },
      h(
        "button",
        { type: "button", class: "quiet", "aria-expanded": run === open, onClick: () => toggle(run) },
        h("span", { class: "trigger" }, triggerOf(run), run.trigger?.statusCode && h("code", null, ` ${run.trigger.statusCode}`)),
        badge(run.state),
        when(run.start, now),
        h("small", null, isEarlier && `generation ${run.generation}, `, `${count(run.steps, "step")}, ${took(lengthOf(run))}`),
      ),
      run === open && h(Steps, { target, summary: run }),
    );
  };
  return h(
    "section",
    { class: "runs", "aria-label": "Runs" },
    h(
      "div",
      { class: "bar filters" },
      h("input", {
        type: "search",
        placeholder: "Path, code or error",
        "aria-label": "Search runs",
        value: search,
        onInput: (event) => setSearch(event.currentTarget.value),
      }),
      select("State of runs", state, [["", "Any state"], ...states], setState),
    ),
    h(
      "div",
      { class: "bar" },
      left > 0
        ? h("small", null, `Messages are kept for another ${length(left)}.`)
        : [
            h("small", null, "Messages are not being kept."),
            button("Keep for 10m", () => action.run(() => call("POST", flowPath(target, "capture")))),
          ],
    ),
    failed(action.failure),
    failure && notice(failure.status === 403 ? "error" : "info", failure.message),
    !list && !failure && loading(),
    shown?.length === 0 && !failure && h("p", null, list?.runs.length ? "No run matches." : "No runs yet. Fire a signal to start one."),
    shown?.map(row),
  );
}
