// @ts-check
// A flow that is not in the cluster until it is first saved.
/** @import {Live} from "../live.js" */
import { Fragment, h } from "preact";
import { nameField, namespaceField } from "../environment.js";
import { icon } from "../icons.js";
import { linkTo } from "../route.js";
import { onForm, submit } from "../widgets.js";
import { Editor } from "./editor.js";

/** @param {{live: Live, home: string, namespace?: string, name?: string}} props */
export function NewFlow({ live, home, namespace, name }) {
  if (namespace && name) {
    return h(
      Fragment,
      null,
      h(
        "nav",
        { class: "crumbs", "aria-label": "Where this is" },
        h("a", { href: "#/" }, "Overview"),
        h("span", null, namespace),
        h("span", null, "New flow"),
      ),
      h("h1", null, icon("Flow"), name),
      h(Editor, { target: { kind: "Flow", namespace, name } }),
    );
  }
  const begin = onForm((text) => void (location.hash = linkTo({ kind: "new-flow", namespace: text("namespace"), name: text("name") })));
  return h(
    "div",
    { class: "narrow" },
    h("h1", null, "New flow"),
    h(
      "form",
      { class: "card padded", onSubmit: begin },
      namespaceField(live, home, () => {}),
      nameField(63),
      h("div", { class: "actions" }, h("a", { class: "button", href: "#/" }, "Cancel"), submit("Open the editor")),
    ),
  );
}
