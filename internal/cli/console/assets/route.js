// @ts-check
// Which page is open. It is in the fragment, so the server has one page.
/** @import {Ref} from "./types.js" */
import { useEffect, useState } from "preact/hooks";

/** Stands for the namespace of what is in none. */
export const noNamespace = "_";

/** @param {Ref} ref @param {...string} more */
export const linkTo = (ref, ...more) =>
  `#/${[ref.kind, ref.namespace || noNamespace, ref.name, ...more].map(encodeURIComponent).join("/")}`;

/**
 * Returns a way to go on from the page that is open now, for when an answer has come.
 * A user who has gone to another page meanwhile stays there.
 * @param {"assign" | "replace"} [how] With replace, Back does not return to this page.
 */
export function wayOnward(how = "assign") {
  const here = location.hash;
  return (/** @type {string} */ link) => {
    if (location.hash === here) location[how](link);
  };
}

function current() {
  try {
    return location.hash.slice(2).split("/").filter(Boolean).map(decodeURIComponent);
  } catch {
    return [location.hash];
  }
}

export function useRoute() {
  const [route, setRoute] = useState(current);
  useEffect(() => {
    // The address of a console that was started again on the same port differs only in its token.
    const follow = () => (location.hash.startsWith("#token=") ? location.reload() : setRoute(current()));
    addEventListener("hashchange", follow);
    follow();
    return () => removeEventListener("hashchange", follow);
  }, []);
  return route;
}
