// @ts-check
// The form that creates an Environment from a template, and the one that extends its life.
/** @import {Live} from "./live.js" */
/** @import {Parameter, Row, Template} from "./types.js" */
import { Fragment, h } from "preact";
import { useState } from "preact/hooks";
import { call, path, objectPath } from "./api.js";
import { useAction, useLoad } from "./hooks.js";
import { bare } from "./json.js";
import { namespacesOf } from "./live.js";
import { linkTo } from "./route.js";
import { blank, button, Dialog, failed, field, loading, notice, onForm, submit, unavailable } from "./widgets.js";

/** Offers the namespaces that are known, and takes any. @param {Live} live @param {string} value @param {(value: string) => void} choose */
export const namespaceField = (live, value, choose) =>
  field("Namespace", [
    h("input", {
      name: "namespace",
      list: "namespaces",
      required: true,
      defaultValue: value,
      onChange: (event) => event.currentTarget.value && choose(event.currentTarget.value),
    }),
    h(
      "datalist",
      { id: "namespaces" },
      namespacesOf(live).map((name) => h("option", { value: name })),
    ),
  ]);

/** @param {number} longest */
export const nameField = (longest) =>
  field(
    "Name",
    h("input", { name: "name", required: true, maxLength: longest, pattern: "[a-z]([\\-a-z0-9]*[a-z0-9])?", autocomplete: "off" }),
    `Up to ${longest} lower-case letters, digits and dashes, starting with a letter.`,
    true,
  );

/** @param {Parameter} parameter */
function parameterField({ name, type, description, default: fallback, enum: allowed, pattern }) {
  const required = fallback === undefined,
    choices = allowed ?? (type === "boolean" ? [true, false] : undefined),
    key = `parameter:${name}`;
  const control = choices
    ? h(
        "select",
        { name: key, required },
        h("option", { value: "" }, required ? "Choose…" : `Default: ${bare(fallback)}`),
        choices.map((choice) => h("option", { value: bare(choice) }, bare(choice))),
      )
    : h("input", {
        name: key,
        required,
        placeholder: bare(fallback),
        autocomplete: "off",
        ...(type === "integer" && { inputMode: "numeric", pattern: "-?(0|[1-9][0-9]*)", title: "A whole number" }),
      });
  // The pattern is Go's, which a browser may read otherwise, so the server checks it.
  return field(name, control, [description, pattern && `It must match ${pattern}`].filter(Boolean).join(" "), required);
}

/** @param {{namespace: string, template: Template}} props */
function Form({ namespace, template }) {
  const action = useAction();
  const create = onForm((text) =>
    action.run(async () => {
      // A field that is left empty is left out, so it follows the template's default.
      const parameters = Object.fromEntries(
        (template.parameters ?? []).map(({ name }) => [name, text(`parameter:${name}`)]).filter(([, given]) => given),
      );
      /** @type {string} */
      const name = await call("POST", path("templates", namespace, template.name, "environments"), {
        name: text("name"),
        ttl: text("ttl"),
        parameters,
      });
      location.hash = linkTo({ kind: "Environment", namespace, name });
    }),
  );
  return h(
    "form",
    { class: "card padded", onSubmit: create },
    template.mistake && notice("warning", `This template has a mistake: ${template.mistake}`),
    nameField(40),
    template.parameters?.map(parameterField),
    field(
      "Lifetime",
      h("input", { name: "ttl", placeholder: template.ttl ?? template.maxTTL ?? "It stays until it is deleted", autocomplete: "off" }),
      `Such as 90m, 12h or 3d${template.maxTTL ? `; at most ${template.maxTTL}` : ""}. It is then deleted, with its data.`,
    ),
    failed(action.failure),
    h("div", { class: "actions" }, h("a", { class: "button", href: "#/" }, "Cancel"), submit("Create", action.busy)),
  );
}

/** @param {{namespace: string}} props */
function Templates({ namespace }) {
  const { value: templates, failure } = useLoad(() => /** @type {Promise<Template[]>} */ (call("GET", path("templates", namespace))), []);
  const [chosen, setChosen] = useState("");
  if (!templates) return failure ? unavailable(failure) : loading();
  const template = templates.find(({ name }) => name === chosen) ?? templates[0];
  if (!template)
    return blank(
      "Environment",
      "No templates",
      `An Environment is made from an EnvironmentTemplate, and the namespace ${namespace} has none.`,
    );
  return h(
    Fragment,
    null,
    h(
      "fieldset",
      { class: "templates" },
      h("legend", { class: "label" }, "Template"),
      templates.map(({ name, description, members }) =>
        h(
          "label",
          { class: "card" },
          h("input", { type: "radio", name: "template", checked: name === template.name, onChange: () => setChosen(name) }),
          h(
            "div",
            null,
            h("strong", null, name),
            h("p", null, description),
            h(
              "div",
              { class: "chips" },
              members.map((member) => h("span", null, member)),
            ),
          ),
        ),
      ),
    ),
    h(Form, { key: template.name, namespace, template }),
  );
}

/** @param {{live: Live, home: string}} props */
export function NewEnvironment({ live, home }) {
  const [namespace, setNamespace] = useState(home);
  return h(
    "div",
    { class: "narrow" },
    h("h1", null, "New environment"),
    namespaceField(live, home, setNamespace),
    h(Templates, { key: namespace, namespace }),
  );
}

/** @param {{row: Row}} props */
export function Extend({ row }) {
  const [asking, setAsking] = useState(false),
    action = useAction(),
    close = () => (setAsking(false), action.clear());
  return h(
    Fragment,
    null,
    button("Extend…", () => setAsking(true)),
    asking &&
      h(
        Dialog,
        { title: `Extend: ${row.name}`, onClose: close },
        h(
          "form",
          { onSubmit: onForm((text) => action.run(() => call("POST", objectPath(row, "extend"), { by: text("by") }).then(close))) },
          field("By", h("input", { name: "by", required: true, defaultValue: "1d" }), "Such as 90m, 12h or 3d."),
          failed(action.failure),
          h("div", { class: "actions" }, button("Cancel", close), submit("Extend", action.busy)),
        ),
      ),
  );
}
