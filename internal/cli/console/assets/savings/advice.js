// @ts-check
// Where more could be saved.
/** @import {Advice as Lists, Finding} from "../types.js" */
import { Fragment, h } from "preact";
import { call } from "../api.js";
import { count, forPage } from "../format.js";
import { useLoad } from "../hooks.js";
import { linkTo } from "../route.js";
import { card, failed, table } from "../widgets.js";

const findingsShown = 25;

/** @param {string} title @param {string} remedy @param {Finding[]} findings */
function list(title, remedy, findings) {
  /** @param {Finding} one */
  const cells = (one) => [h("a", { href: linkTo(one) }, one.name), one.namespace, one.owner, one.what, forPage(one.why)];
  const left = findings.length - findingsShown;
  return (
    findings.length > 0 &&
    card(
      title,
      h("small", { class: "remedy" }, remedy, left > 0 && ` There are ${count(left, "further one")}; dormouse report --advice lists them all.`),
      table(["Name", "Namespace", "Owner", "What", "Why"], findings.slice(0, findingsShown).map(cells)),
    )
  );
}

/** @param {{round: number}} props A new round loads the lists again. */
export function Advice({ round }) {
  const { value: advice, failure } = useLoad(() => /** @type {Promise<Lists>} */ (call("GET", "/api/savings/advice")), [round]);
  // The report above says the same if the record may not be read.
  if (!advice) return failure?.status === 403 ? null : h(Fragment, null, failed(failure));
  const lists = [
    list("Never sleeps", "Switch sleep on, end a hold, or mark the client as passive.", advice.neverSleeps),
    list("Woken again within minutes", "Mark a monitor as passive, or let it doze and sleep later.", advice.wokenSoon),
    list("Unused for weeks", "Its volumes and disks still cost something. Delete it, or give it a lifetime.", advice.unused),
  ];
  return h(
    Fragment,
    null,
    h("h2", { class: "section" }, "Where more could be saved"),
    lists.some(Boolean) ? lists : h("small", null, "In the last week, nothing has stayed awake, been woken again and again, or lain unused."),
  );
}
