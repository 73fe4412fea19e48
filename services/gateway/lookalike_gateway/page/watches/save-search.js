// Converts the current search to a watch. A watch refers only to stored images, so this may upload the example.

import { Collection } from "../api/collection.js";
import { findCollection } from "../api/collections.js";
import { requestJson, waitMilliseconds } from "../api/http.js";
import { canCreateCollections, hasRole } from "../api/session.js";
import { hasExample, readRoute } from "../route.js";
import { supportsLabels } from "../search/labels.js";
import { buildQuery, serializeLabel } from "../search/query.js";
import { createField, createNameField } from "../ui/controls.js";
import { confirmAction } from "../ui/dialog.js";
import { createElement } from "../ui/dom.js";
import { formatCount } from "../ui/format.js";
import { openWatchDialog } from "./definition.js";
import { formatConcept } from "./summary.js";

const JOB_POLL_INTERVAL_MS = 400;

/** Returns whether the key can save the search of `route`. A search for copies needs a second collection. */
export function canSaveSearch(route) {
  return supportsLabels(route) ? hasRole("write") : canCreateCollections();
}

/** Adds `file` to `collection`, and resolves to its id once it is ready. An id with other content is not replaced. */
async function addExample(collection, id, file, signal) {
  let job = await collection.uploadEntries([{ id, file, onConflict: "reject" }], signal);
  while (job.status === "running") {
    await waitMilliseconds(JOB_POLL_INTERVAL_MS);
    job = await requestJson("GET", `/v1/jobs/${job.id}`, { signal });
  }
  const [failure] = job.errors;
  if (failure?.conflict) return addExample(collection, `example-${Date.now().toString(36)}/${id}`, file, signal);
  if (failure) throw new Error(`“${id}” could not be added. ${failure.error}`);
  await collection.refreshInfo();
  return id;
}

/** Opens the form that saves `route` as a concept watch, without the labels of `skippedIds`. */
function openConceptDialog(collection, example, route, skippedIds) {
  const labels = route.labels.filter(({ id }) => !skippedIds.includes(id));
  const { text, method, filter, positive, negative } = buildQuery(route, labels);
  const createQuery = (id) => ({
    text,
    method,
    filter,
    positive: hasExample(route) ? [serializeLabel({ ...route, id }), ...positive] : positive,
    negative,
  });
  // Only a search with labels scores images as a watch does.
  const minScore = labels.length ? route.min_score : undefined;
  const scoreHint = [
    route.min_score &&
      !minScore &&
      `A watch scores differently from this search, so ${route.min_score} is not taken over. `,
    "From 0 to 1. Leave it empty, and the watch chooses one itself.",
  ];
  const scoreInput = createElement("input", {
    name: "min_score",
    type: "number",
    min: 0,
    max: 1,
    step: "any",
    value: minScore,
  });
  const uploadText =
    example?.file && `A watch learns from stored images, so saving adds “${example.name}” to ${collection.name}.`;

  async function prepareDefinition(form, signal) {
    const id = example?.file ? await addExample(collection, example.name, example.file, signal) : route.id;
    const scoreText = form.get("min_score");
    return { query: { ...createQuery(id), min_score: scoreText ? Number(scoreText) : undefined } };
  }

  openWatchDialog(collection, {
    title: "Save as a watch",
    content: [
      createElement("p", `It checks every image that ${collection.name} has or gets for:`),
      createElement("p.notice", formatConcept({ ...createQuery(route.id), method: method ?? collection.methods[0] })),
      uploadText && createElement("p", uploadText),
      route.group_by && createElement("p", `It lists every match, not one for each ${route.group_by}.`),
      createField("Least score", scoreInput, scoreHint),
    ],
    submitLabel: uploadText ? "Add the picture and save" : "Save",
    prepareDefinition,
  });
}

/** Opens the form that adds the example of `route` to a reference collection, and watches for its copies. */
function openReferenceDialog(collection, example, route) {
  const id = route.id ?? example.name;
  const ignoredOptions = [
    route.box && "box",
    route.frame && "chosen page",
    route.filter && "filter",
    route.min_score && "least score",
    route.group_by && "grouping",
  ].filter(Boolean);

  async function prepareDefinition(form, signal) {
    const name = form.get("reference_collection");
    const existingCollection = await findCollection(name, signal);
    if (existingCollection) {
      if (!existingCollection.methods.includes("copies"))
        throw new Error(`${name} cannot be searched for copies. Choose another name.`);
      const consequence =
        `${name} exists, with ${formatCount(existingCollection.counts.ready, "image")}. This watch will find copies ` +
        `of all of them, and any other watch of ${name} will also find copies of “${id}”.`;
      if (!(await confirmAction(`Add the picture to ${name}?`, consequence, "Add"))) return undefined;
    }
    const file = example.file ?? new File([await collection.fetchOriginal(id, signal)], "example");
    const references = Collection.getByName(name);
    if (!existingCollection) await references.createCollection({ descriptors: ["regions"] });
    await addExample(references, id, file, signal);
    return { reference_collection: name };
  }

  const optionsText = new Intl.ListFormat("en-GB").format(ignoredOptions);
  const ignoredText = `It checks every image against the whole file. This search's ${optionsText} will not apply.`;
  openWatchDialog(collection, {
    title: "Save as a watch",
    content: [
      createElement("p", `A watch finds copies of a collection of references, so saving adds “${id}” to one.`),
      ignoredOptions.length > 0 && createElement("p.notice", ignoredText),
      createNameField("Collection of references", "It is made if it does not exist. You can add more pictures to it.", {
        name: "reference_collection",
        value: `${collection.name.slice(0, 89)}-references`,
        autofocus: false,
      }),
    ],
    submitLabel: "Add the picture and save",
    prepareDefinition,
  });
}

/** Opens the form that saves the current search as a watch. `skippedIds` are labeled images that no longer exist. */
export function openSaveDialog(collection, example, skippedIds) {
  const route = readRoute();
  if (supportsLabels(route)) openConceptDialog(collection, example, route, skippedIds);
  else openReferenceDialog(collection, example, route);
}
