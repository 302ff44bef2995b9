// @ts-check
// The page of one object.
/** @import {ComponentChildren} from "preact" */
/** @import {Live} from "../live.js" */
/** @import {Detail, Ref} from "../types.js" */
import { Fragment, h } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import { call, fetchFile, path, saveFile, objectPath } from "../api.js";
import { hasUnsavedEdits } from "../flow/draft.js";
import { Editor } from "../flow/editor.js";
import { forPage, kindName, toneOf } from "../format.js";
import { useAction, useClock, useLoad } from "../hooks.js";
import { icon } from "../icons.js";
import { findRow } from "../live.js";
import { linkTo } from "../route.js";
import { badge, button, failed, loading, notice, unavailable } from "../widgets.js";
import { Screen, taskHistory } from "./device.js";
import { Delete, Extend } from "./lifetime.js";
import { Logs } from "./logs.js";
import { PowerButtons } from "./power.js";
import { Serial } from "./serial.js";
import { Snapshots } from "./snapshots.js";
import { events, Status } from "./status.js";

/** @type {Map<string, string[]>} The first is where the page opens. */
const tabsOf = new Map([
  ["Application", ["Status", "Logs"]],
  ["Devenv", ["Status", "Logs"]],
  ["Instance", ["Status", "Terminal", "Snapshots", "Logs"]],
  ["RedroidInstance", ["Status", "Screen", "Tasks", "Logs"]],
  ["RedroidTask", ["Status", "Runs", "Logs"]],
  ["Flow", ["Graph", "Status"]],
  ["FlowModule", ["Status", "Logs"]],
]);

/** @type {Map<string, string>} The tabs that need a right, with its name in a detail. */
const tabNeeds = new Map([
  ["Logs", "logs"],
  ["Terminal", "terminal"],
  ["Screen", "screen"],
]);

/** @param {{live: Live, target: Ref, tab?: string}} props */
export function ObjectPage({ live, target, tab }) {
  const watched = findRow(live, target),
    { now, tick } = useClock(),
    action = useAction();
  // Runs and snapshots are not watched, and neither is an object that the user may read but not list.
  const poll = !watched || tab === "tasks" || tab === "runs" ? Math.floor(tick / 3) : tab === "snapshots" ? tick : 0;
  const { value: detail, failure } = useLoad(
    () => /** @type {Promise<Detail>} */ (call("GET", objectPath(target))),
    // Rights change without any change to the object.
    [watched?.version, watched?.events, poll, Math.floor(tick / 15)],
  );
  const [outcome, setOutcome] = useState(/** @type {{level: "info" | "warning", text?: string}} */ ({ level: "info" }));
  // What an action came to is no longer true once the state or the holds have changed again. Its own change comes within a moment.
  const situation = JSON.stringify([toneOf((watched ?? detail?.row)?.state ?? ""), detail?.holds]);
  const settledAt = useRef(0);
  useEffect(() => void (settledAt.current = Date.now() + 1500), [action.busy]);
  useEffect(() => {
    if (action.busy || Date.now() < settledAt.current) return;
    action.clear();
    setOutcome({ level: "info" });
  }, [situation]);
  useEffect(() => void (detail && target.namespace && call("POST", path("namespaces", target.namespace)).catch(() => {})), [Boolean(detail)]);
  // A flow that was deleted while its edits lay unsaved can still be saved.
  if (!detail && failure?.status === 404 && target.kind === "Flow" && hasUnsavedEdits(target)) return h(Editor, { target });
  if (!detail || failure?.status === 403) return failure ? unavailable(failure) : loading();

  const row = watched ?? detail.row,
    gone = failure?.status === 404;
  /** @param {string | undefined} name */
  const can = (name) => name === undefined || detail.can.includes(name);
  const tabs = [...(tabsOf.get(row.kind) ?? ["Status"]), "Events", "YAML"].filter((name) => can(tabNeeds.get(name))),
    open = tabs.find((name) => name.toLowerCase() === tab) ?? tabs[0] ?? "";
  /** @type {Record<string, () => ComponentChildren>} */
  const panels = {
    Status: () => h(Status, { live, row, detail, now }),
    Events: () => events(detail, now),
    YAML: () => h("pre", { class: "card text", tabIndex: 0, "aria-label": "YAML" }, detail.yaml),
    Logs: () => h(Logs, { row }),
    Terminal: () => h(Serial, { row }),
    Snapshots: () => h(Snapshots, { row, detail, now }),
    Screen: () => h(Screen, { row, now }),
    Tasks: () => taskHistory(row, detail, now),
    Runs: () => taskHistory(row, detail, now),
    Graph: () => h(Editor, { target, version: gone ? undefined : row.version, can: detail.can }),
  };
  const kubeconfig = () => action.run(async () => saveFile(await fetchFile(objectPath(row, "kubeconfig")), `${row.name}.kubeconfig.yaml`));
  return h(
    Fragment,
    null,
    h(
      "nav",
      { class: "crumbs", "aria-label": "Where this is" },
      h("a", { href: "#/" }, "Overview"),
      row.namespace && h("span", null, row.namespace),
      row.environment && h("a", { href: linkTo({ ...row, kind: "Environment", name: row.environment }) }, row.environment),
      h("span", null, kindName(row.kind)),
    ),
    h(
      "div",
      { class: "bar title" },
      h(
        "div",
        { class: "subject" },
        h("h1", null, icon(row.kind), h("span", null, row.name), badge(gone ? "Deleted" : row.state, row.trouble)),
        h("p", null, forPage(row.why)),
      ),
      !gone &&
        h(
          "div",
          { class: "actions" },
          can("delete") && h(Delete, { row }),
          can("kubeconfig") && button("Download kubeconfig", kubeconfig, { icon: "download", disabled: action.busy }),
          can("extend") && Boolean(row.expires) && h(Extend, { row, onDone: (text) => setOutcome({ level: "info", text }) }),
          can("power") &&
            h(PowerButtons, {
              row,
              holds: detail.holds ?? [],
              user: live.link.user,
              action,
              onWarning: (text) => setOutcome({ level: "warning", text }),
            }),
          /^https?:\/\//.test(row.address ?? "") &&
            row.kind !== "Flow" &&
            h("a", { class: "button", href: row.address, target: "_blank", rel: "noreferrer" }, "Open"),
        ),
    ),
    gone ? notice("warning", "This has been deleted. What follows is how it was last seen.") : failed(action.failure),
    outcome.text && notice(outcome.level, h("span", null, forPage(outcome.text))),
    h(
      "nav",
      { class: "tabs", "aria-label": "Sections" },
      tabs.map((name) => h("a", { href: linkTo(target, name.toLowerCase()), "aria-current": name === open && "page" }, name)),
    ),
    panels[open]?.(),
  );
}
