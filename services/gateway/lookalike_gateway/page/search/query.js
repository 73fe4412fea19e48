import { parseFilter } from "../filter/conditions.js";

export const PAGE_SIZE = 60;
export const MAX_RESULTS = 1000;

export const METHODS = {
  hybrid: { label: "Best match", hint: "Both look and meaning", acceptsText: true },
  regions: { label: "Similar things", hint: "The same kind of thing, even in a scene" },
  semantic: { label: "Same subject", hint: "What words would say about it", acceptsText: true },
  copies: { label: "Copies", hint: "This very picture, even cropped or turned" },
  sectors: { label: "Colour layout", hint: "Similar colours in a similar arrangement" },
  wavelet: { label: "Colour and texture", hint: "A similar overall look" },
};

/** Returns a label in the API's form, which is the bare id if it has no box and no frame. */
export function serializeLabel({ id, box, frame }) {
  return box || frame ? { id, box, frame } : id;
}

/** Returns the search request body for `route` and `labels`. */
export function buildQuery(route, labels) {
  const selectLabels = (isPositive) => labels.filter((label) => label.isPositive === isPositive).map(serializeLabel);
  return {
    id: route.id,
    text: route.text,
    box: route.box,
    frame: route.frame,
    method: route.method,
    positive: selectLabels(true),
    negative: selectLabels(false),
    filter: route.filter && parseFilter(route.filter),
    facets: route.facet && [route.facet],
    group_by: route.group_by,
    min_score: route.min_score && Number(route.min_score),
    limit: Number(route.limit) || PAGE_SIZE,
  };
}
