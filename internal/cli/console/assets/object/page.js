// @ts-check
// The page of one object.
/** @import {ComponentChildren} from "preact" */
/** @import {Live} from "../live.js" */
/** @import {Detail, Ref} from "../types.js" */
import { Fragment, h } from "preact";
import { useEffect } from "preact/hooks";
import { call, fetchFile, path, saveFile, objectPath } from "../api.js";
import { Extend } from "../environment.js";
import { hasUnsavedEdits } from "../flow/draft.js";
import { Editor } from "../flow/editor.js";
import { kindName } from "../format.js";
import { useAction, useClock, useLoad } from "../hooks.js";
import { icon } from "../icons.js";
import { findRow } from "../live.js";
import { linkTo } from "../route.js";
import { badge, button, failed, loading, notice, unavailable } from "../widgets.js";
import { Screen, taskHistory } from "./device.js";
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

/** @param {{live: Live, target: Ref, tab?: string}} props */
export function ObjectPage({ live, target, tab }) {
  const watched = findRow(live, target),
    { now, tick } = useClock(),
    action = useAction();
  // Runs and snapshots are not watched, and neither is an object that the user may read but not list.
  const poll = !watched || tab === "tasks" || tab === "runs" ? Math.floor(tick / 3) : tab === "snapshots" ? tick : 0;
  const { value: detail, failure } = useLoad(
    () => /** @type {Promise<Detail>} */ (call("GET", objectPath(target))),
    [watched?.version, watched?.events, poll],
  );
  useEffect(() => void (detail && call("POST", path("namespaces", target.namespace)).catch(() => {})), [Boolean(detail)]);
  // A flow that was deleted while its edits lay unsaved can still be saved.
  if (!detail && failure?.status === 404 && target.kind === "Flow" && hasUnsavedEdits(target)) return h(Editor, { target });
  if (!detail || failure?.status === 403) return failure ? unavailable(failure) : loading();

  const row = watched ?? detail.row,
    gone = failure?.status === 404;
  const tabs = [...(tabsOf.get(row.kind) ?? ["Status"]), "Events", "YAML"],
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
    Graph: () => h(Editor, { target, version: gone ? undefined : row.version }),
  };
  const kubeconfig = () => action.run(async () => saveFile(await fetchFile(objectPath(row, "kubeconfig")), `${row.name}.kubeconfig.yaml`));
  return h(
    Fragment,
    null,
    h(
      "nav",
      { class: "crumbs", "aria-label": "Where this is" },
      h("a", { href: "#/" }, "Overview"),
      h("span", null, row.namespace),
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
        h("p", null, row.why),
      ),
      !gone &&
        h(
          "div",
          { class: "actions" },
          row.kind === "Devenv" && button("Download kubeconfig", kubeconfig, { icon: "download", disabled: action.busy }),
          Boolean(row.expires) && ["Environment", "Preview"].includes(row.kind) && h(Extend, { row }),
          row.power && h(PowerButtons, { row, holds: detail.holds ?? [], user: live.link.user, action }),
        ),
    ),
    gone ? notice("warning", "This has been deleted. What follows is how it was last seen.") : failed(action.failure),
    h(
      "nav",
      { class: "tabs", "aria-label": "Sections" },
      tabs.map((name) => h("a", { href: linkTo(target, name.toLowerCase()), "aria-current": name === open && "page" }, name)),
    ),
    panels[open]?.(),
  );
}
