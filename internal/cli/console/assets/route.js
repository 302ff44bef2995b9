// @ts-check
// Which page is open. It is in the fragment, so the server has one page.
/** @import {Ref} from "./types.js" */
import { useEffect, useState } from "preact/hooks";

/** Stands for the namespace of what is in none. */
export const noNamespace = "_";

/** @param {Ref} ref @param {...string} more */
export const linkTo = (ref, ...more) =>
  `#/${[ref.kind, ref.namespace || noNamespace, ref.name, ...more].map(encodeURIComponent).join("/")}`;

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
