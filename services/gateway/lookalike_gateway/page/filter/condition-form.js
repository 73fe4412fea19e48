import { canUseField } from "./visibility.js";
import { createActionListener, createField, showError } from "../ui/controls.js";
import { createElement, replaceChildren } from "../ui/dom.js";
import { formatValue } from "../ui/format.js";
import { createClause, InvalidValueError, needsValue, quoteIfNeeded } from "./comparisons.js";
import { flattenMetadata, getFieldOptions } from "./conditions.js";
import { FILE_FIELDS } from "./file-fields.js";
import { inferValueType } from "./values.js";

const MAX_SAMPLED_IMAGES = 500;

/** Sets the options of the datalist `list` to the sorted, distinct `values`. */
export function setSuggestions(list, values) {
  replaceChildren(
    list,
    [...new Set(values)].sort().map((value) => createElement("option", { value })),
  );
}

/** Returns the `[field, value]` metadata pairs of the first `MAX_SAMPLED_IMAGES` images. */
export function sampleFields(images) {
  return images.slice(0, MAX_SAMPLED_IMAGES).flatMap((image) => flattenMetadata(image.metadata));
}

/**
 * Returns the form for one condition and an id prefix. `values` holds its initial `{field, comparison, text, prefix}`.
 * `onSubmit(clause, values)` receives the condition's clause, which is undefined if no field is named.
 */
export function createConditionForm(values, images, onSubmit) {
  const samples = sampleFields(images);
  const cameraSamples = images.flatMap(({ file }) => (file?.camera ? [["$camera", file.camera]] : []));
  const [nameList, valueList] = [
    createElement("datalist", { id: "filter-fields" }),
    createElement("datalist", { id: "filter-values" }),
  ];
  const isFileField = Object.hasOwn(FILE_FIELDS, values.field);
  const fieldSelect = createElement(
    "select",
    { onchange: renderFieldControls },
    createElement("option", { value: "" }, "Metadata"),
    Object.entries(FILE_FIELDS)
      .filter(([value]) => canUseField(value))
      .map(([value, { label }]) => createElement("option", { value, selected: value === values.field }, label)),
  );
  const nameInput = createElement("input", {
    list: nameList.id,
    autocomplete: "off",
    autocapitalize: "off",
    autofocus: !values.field,
    placeholder: "brand",
    value: !isFileField && values.field,
    oninput: updateValueSuggestions,
  });
  const comparisonSelect = createElement("select", { onchange: updateValueState });
  const prefixInput = createElement("input", { autocomplete: "off", placeholder: "shoes/", value: values.prefix });
  const [columns, hintElement] = [createElement("div.columns"), createElement("small")];
  // A sampled name is used as it is, because a metadata key may start or end with a space.
  const getMetadataName = () =>
    samples.some(([name]) => name === nameInput.value) ? nameInput.value : nameInput.value.trim();
  const getFieldName = () => fieldSelect.value || getMetadataName();
  let valueControl;

  function listSampleValues() {
    const fieldName = getFieldName();
    return [...samples, ...cameraSamples].filter(([field]) => field === fieldName).flatMap(([, value]) => value);
  }

  function updateValueSuggestions() {
    setSuggestions(valueList, listSampleValues().map(formatValue).map(quoteIfNeeded));
  }

  function updateValueState() {
    valueControl.disabled = !needsValue(comparisonSelect.value);
  }

  function createValueControl({ choices, placeholder }) {
    if (choices)
      return createElement(
        "select",
        Object.entries(choices).map(([value, label]) => createElement("option", { value }, label)),
      );
    return createElement("input", { list: valueList.id, autocomplete: "off", autocapitalize: "off", placeholder });
  }

  /** Renders the comparisons, the value control and the hint of the selected field. */
  function renderFieldControls() {
    const field = getFieldOptions(fieldSelect.value);
    valueControl = createValueControl(field);
    replaceChildren(
      comparisonSelect,
      field.comparisons.map((label) => createElement("option", label)),
    );
    replaceChildren(
      columns,
      !fieldSelect.value && createField("Metadata field", nameInput),
      createField("Comparison", comparisonSelect),
      createField(field.valueType === "date" ? "Day, month or year" : "Value", valueControl),
    );
    hintElement.textContent = field.hint ?? "";
    updateValueSuggestions();
  }

  /** Returns the clause for `input`, or undefined if it is empty. Throws an error that says what to correct. */
  function parseInput(input) {
    const { field, comparison, text } = input;
    if (!field && (text.trim() || !needsValue(comparison))) throw new Error("Name the metadata field to filter by.");
    if (!field) return undefined;
    const fieldOptions = getFieldOptions(field);
    if (!fieldOptions || (!fieldSelect.value && field.startsWith("$")))
      throw new Error("A metadata field that starts with $ cannot be used. For a file's fields, see “Filter by”.");
    if (!canUseField(field)) throw new Error(`Your key cannot filter by “${field}”. Choose another field.`);
    return createClause(input, fieldOptions.valueType ?? inferValueType(listSampleValues()));
  }

  function submitForm() {
    const input = { field: getFieldName(), comparison: comparisonSelect.value, text: valueControl.value };
    const prefix = prefixInput.value === values.prefix ? values.prefix : prefixInput.value.trim();
    try {
      onSubmit(parseInput(input), { ...input, prefix });
    } catch (error) {
      showError(error);
      const invalidControl = error instanceof InvalidValueError ? valueControl : nameInput;
      invalidControl.focus({ preventScroll: true });
      // In a low viewport, the message covers the top of the dialog.
      invalidControl.scrollIntoView({ block: "end" });
    }
  }

  setSuggestions(
    nameList,
    samples.map(([field]) => field),
  );
  renderFieldControls();
  if (values.field) {
    comparisonSelect.value = values.comparison;
    Object.assign(valueControl, { value: values.text, autofocus: true });
    updateValueState();
  }
  return createElement(
    "form.stack",
    { onsubmit: createActionListener(submitForm) },
    createField("Filter by", fieldSelect),
    columns,
    hintElement,
    createField("Id starts with", prefixInput),
    createElement("div.row.end", createElement("button.primary", "Apply")),
    nameList,
    valueList,
  );
}
