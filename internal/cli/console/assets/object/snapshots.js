// @ts-check
// A machine's snapshots.
/** @import {Detail, Row, Snapshot} from "../types.js" */
import { Fragment, h } from "preact";
import { useState } from "preact/hooks";
import { call, objectPath } from "../api.js";
import { useAction } from "../hooks.js";
import { blank, button, Dialog, failed, field, onForm, submit, table, unavailable, when } from "../widgets.js";

const restoreNotes = { Pending: "Being restored", Done: "Last restored" };

/** @param {{row: Row, detail: Detail, now: number}} props */
export function Snapshots({ row, detail, now }) {
  const [isNaming, setNaming] = useState(false);
  const [restoring, setRestoring] = useState(/** @type {Snapshot | undefined} */ (undefined));
  const action = useAction();
  if (detail.snapshotsFailure) return unavailable(detail.snapshotsFailure);

  const close = () => {
    setNaming(false);
    setRestoring(undefined);
    action.clear();
  };
  /** @param {"snapshots" | "restore"} route @param {string} name */
  const ask = (route, name) => action.run(() => call("POST", objectPath(row, route), { name }).then(close));
  const take = detail.can.includes("snapshot") && button("Take a snapshot…", () => setNaming(true), { class: "primary" });
  /** @param {Snapshot} snapshot */
  const cellsOf = (snapshot) => [
    snapshot.name,
    when(snapshot.takenAt, now),
    snapshot.why,
    snapshot.restore && restoreNotes[snapshot.restore],
    detail.can.includes("restore") && button("Restore…", () => setRestoring(snapshot), { disabled: !snapshot.ready }),
  ];
  return h(
    Fragment,
    null,
    detail.snapshots
      ? h(
          Fragment,
          null,
          h("div", { class: "actions" }, take),
          h("div", { class: "card" }, table(["Snapshot", "Taken", "Holds", "Use", "Action"], detail.snapshots.map(cellsOf))),
        )
      : blank("Snapshot", "No snapshots", "A snapshot keeps this machine's memory and disks as they are now.", take),
    isNaming &&
      h(
        Dialog,
        { title: `Take a snapshot: ${row.name}`, onClose: close },
        h(
          "form",
          { onSubmit: onForm((text) => ask("snapshots", text("name").trim())) },
          h("p", null, "A machine that runs is paused while its memory is saved."),
          field("Name", h("input", { name: "name", required: true, maxLength: 63 }), "Lower-case letters, digits and dashes."),
          failed(action.failure),
          h("div", { class: "actions" }, button("Cancel", close), submit("Take snapshot")),
        ),
      ),
    restoring &&
      h(
        Dialog,
        { title: `Restore ${row.name} to ${restoring.name}`, onClose: close },
        h(
          "form",
          { onSubmit: onForm(() => ask("restore", restoring.name)) },
          h("p", null, "Its memory and all its disks go back to that snapshot. What it has done since then is lost."),
          failed(action.failure),
          h("div", { class: "actions" }, button("Cancel", close), submit("Restore")),
        ),
      ),
  );
}
