// @ts-check
// A device's screen, and the runs of tasks.
/** @import {Detail, Row} from "../types.js" */
import { Fragment, h } from "preact";
import { useEffect, useState } from "preact/hooks";
import { fetchFile, objectPath } from "../api.js";
import { length } from "../format.js";
import { useAction } from "../hooks.js";
import { icon } from "../icons.js";
import { linkTo } from "../route.js";
import { badge, blank, button, failed, table, unavailable, when } from "../widgets.js";

/** A screenshot is a use of the device, so none is taken unasked. @param {{row: Row, now: number}} props */
export function Screen({ row, now }) {
  const [shot, setShot] = useState(/** @type {{url: string, at: number} | undefined} */ (undefined)),
    action = useAction();
  useEffect(() => () => shot && URL.revokeObjectURL(shot.url), [shot]);
  const take = button(
    action.busy ? "Waiting for the device…" : row.state === "Asleep" ? "Wake and take a screenshot" : "Take a screenshot",
    () => action.run(async () => setShot({ url: URL.createObjectURL(await fetchFile(objectPath(row, "screenshot"))), at: Date.now() })),
    { class: "primary" },
  );
  return h(
    Fragment,
    null,
    failed(action.failure),
    shot
      ? h(
          "figure",
          { class: "screen" },
          h("img", { src: shot.url, alt: `The screen of ${row.name}` }),
          h(
            "figcaption",
            { class: "actions" },
            h("small", null, "Taken ", when(shot.at, now)),
            h("a", { class: "button", href: shot.url, download: `${row.name}.png` }, icon("download"), "Save"),
            take,
          ),
        )
      : blank("RedroidInstance", "Screenshot", "It is taken with your own adb, and counts as use of the device.", take),
  );
}

/** @param {Row} row A device or a task. @param {Detail} detail @param {number} now */
export function taskHistory({ kind, namespace }, { runs, runsFailure }, now) {
  const ofTask = kind === "RedroidTask";
  if (!runs)
    return runsFailure
      ? unavailable(runsFailure)
      : blank("RedroidTask", "No runs", ofTask ? "This task has yet to run." : "No task has run on this device.");
  return h(
    Fragment,
    null,
    failed(runsFailure),
    h(
      "div",
      { class: "card" },
      table(
        [ofTask ? "Device" : "Task", "Result", "Started", "Took", "Job", "Message"],
        runs.map((run) => {
          const other = ofTask
            ? { kind: "RedroidInstance", namespace, name: run.device }
            : { kind: "RedroidTask", namespace, name: run.task };
          return [
            h("a", { href: linkTo(other) }, other.name),
            badge(run.result),
            when(run.startTime, now),
            run.endTime && length(Date.parse(run.endTime) - Date.parse(run.startTime)),
            h("code", null, run.jobName),
            run.message,
          ];
        }),
      ),
    ),
  );
}
