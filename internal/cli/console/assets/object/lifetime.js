// @ts-check
// Extending an object's life, and ending it.
/** @import {Row} from "../types.js" */
import { Fragment, h } from "preact";
import { useState } from "preact/hooks";
import { call, objectPath } from "../api.js";
import { dateAndTime, kindName } from "../format.js";
import { useAction } from "../hooks.js";
import { wayOnward } from "../route.js";
import { button, Dialog, failed, field, notice, onForm, submit } from "../widgets.js";

/** A dialog that stays open until its action has succeeded. */
function useAsking() {
  const [isOpen, setOpen] = useState(false);
  const action = useAction();
  const close = () => {
    setOpen(false);
    action.clear();
  };
  return { isOpen, open: () => setOpen(true), close, action };
}

/** @param {{row: Row, onDone: (text: string) => void}} props */
export function Extend({ row, onDone }) {
  const { isOpen, open, close, action } = useAsking();
  const extend = onForm((text) =>
    action.run(async () => {
      /** @type {string} */
      const end = await call("POST", objectPath(row, "extend"), { by: text("by") });
      onDone(`It now ends on ${dateAndTime(end)}.`);
      close();
    }),
  );
  return h(
    Fragment,
    null,
    button("Extend…", open),
    isOpen &&
      h(
        Dialog,
        { title: `Extend: ${row.name}`, onClose: close },
        h(
          "form",
          { onSubmit: extend },
          h("p", null, `It ends on ${dateAndTime(row.expires ?? 0)}, and is then deleted with its data.`),
          field("By", h("input", { name: "by", required: true, defaultValue: "1d" }), "Such as 90m, 12h or 3d."),
          failed(action.failure),
          h("div", { class: "actions" }, button("Cancel", close), submit("Extend", action.busy)),
        ),
      ),
  );
}

/** @type {Map<string, string>} */
const consequences = new Map([
  ["Application", "What Dormouse made for it goes. Its volume stays or goes as its claimRetentionPolicy says."],
  ["SleepGroup", "Its workloads are started, and stay as they are. They no longer sleep."],
  ["Environment", "All its members go, with their data."],
  ["Preview", "Its namespace goes, with everything in it."],
  ["Instance", "Its root disk and its saved memory go. Its snapshots stay."],
  ["Devenv", "The cluster goes, with everything in it."],
  ["Disk", "Its data goes."],
  ["Snapshot", "Its memory and disks go. Its clones are not affected."],
  ["Flow", "Its runs are cancelled, and what its nodes have stored goes."],
]);

/** @param {{row: Row}} props */
export function Delete({ row }) {
  const { isOpen, open, close, action } = useAsking();
  const [typed, setTyped] = useState("");
  const remove = onForm(() =>
    action.run(async () => {
      const goTo = wayOnward();
      await call("DELETE", objectPath(row), { uid: row.uid });
      goTo("#/");
    }),
  );
  const isMember = row.environment && row.kind !== "Environment";
  return h(
    Fragment,
    null,
    button("Delete…", open, { class: "danger" }),
    isOpen &&
      h(
        Dialog,
        { title: `Delete the ${kindName(row.kind).toLowerCase()} ${row.name}`, onClose: close },
        h(
          "form",
          { onSubmit: remove },
          h("p", null, `${consequences.get(row.kind) ?? ""} This cannot be undone.`),
          isMember && notice("warning", `It is a member of ${row.environment}, which will make it again.`),
          field(
            "Type its name to confirm",
            h("input", { name: "name", autocomplete: "off", value: typed, onInput: (event) => setTyped(event.currentTarget.value) }),
          ),
          failed(action.failure),
          h(
            "div",
            { class: "actions" },
            button("Cancel", close),
            h("button", { type: "submit", class: "danger", "aria-busy": action.busy, disabled: typed.trim() !== row.name }, "Delete"),
          ),
        ),
      ),
  );
}
