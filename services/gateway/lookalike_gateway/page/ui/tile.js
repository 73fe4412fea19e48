import { createSearchRoute, formatRoute, openDetails } from "../route.js";
import { createIconButton } from "./controls.js";
import { createElement } from "./dom.js";

/** Returns a link around `content` that searches by `frame` of image `id`, and a button that opens its details. */
export function createTileControls({ id, frame }, content, title = id) {
  const linkAttributes = {
    href: formatRoute(createSearchRoute({ id, frame })),
    "aria-label": `Search by ${id}`,
    title,
    draggable: "false",
  };
  const buttonAttributes = { kind: "overlay", title: "Details (I)", "aria-keyshortcuts": "I" };
  return [
    createElement("a.image-link", linkAttributes, content),
    createIconButton("info", `Details of ${id}`, () => openDetails(id, frame), buttonAttributes),
  ];
}

/** Returns a single-line element for `id` that truncates its start on overflow. */
export function createTruncatedId(selector, id) {
  return createElement(`${selector}.truncate`, { title: id }, createElement("bdi", id));
}
