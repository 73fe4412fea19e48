// A small first page renders quickly; larger pages reduce requests during fast scrolling.
const FIRST_PAGE_SIZE = 200;
const NEXT_PAGE_SIZE = 1000;

const listingCache = new WeakMap();

/** The loaded pages of a collection's image list. Dispatches `change` when its state changes. */
export class Listing extends EventTarget {
  images = [];
  error;
  /** Whether the first page has been loaded. */
  hasFirstPage = false;
  /** Whether the collection has changed since the first page was requested. */
  isStale = false;
  /** The scroll offset and focused index to restore after history navigation. */
  savedPosition = { scrollY: 0, index: 0 };
  #nextCursor;
  #requestController;
  #listenerController = new AbortController();

  /** Returns the listing for `query`. The last one per collection is cached, so that Back needs no request. */
  static getOrCreate(collection, query) {
    const cachedListing = listingCache.get(collection);
    if (JSON.stringify(cachedListing?.query) === JSON.stringify(query)) return cachedListing;
    if (cachedListing) cachedListing.#listenerController.abort();
    listingCache.set(collection, new Listing(collection, query));
    return listingCache.get(collection);
  }

  constructor(collection, query) {
    super();
    this.collection = collection;
    this.query = query;
    const addCollectionListener = (type, applyChange) =>
      collection.addEventListener(type, ({ detail }) => this.#dispatchChange(applyChange(detail)), {
        signal: this.#listenerController.signal,
      });
    let expectedCount = collection.counts[query.status];
    addCollectionListener("removed", (ids) => {
      const remainingImages = this.images.filter((image) => !ids.includes(image.id));
      expectedCount -= this.images.length - remainingImages.length;
      this.images = remainingImages;
    });
    addCollectionListener("edited", (editedImage) => {
      this.images = this.images.map((image) => (image.id === editedImage.id ? editedImage : image));
      this.isStale ||= Boolean(query.filter);
    });
    addCollectionListener("outdated", () => {
      this.isStale = true;
    });
    addCollectionListener("counts", () => {
      this.isStale ||= expectedCount !== collection.counts[query.status];
      expectedCount = collection.counts[query.status];
    });
  }

  get isLoading() {
    return Boolean(this.#requestController);
  }

  get isComplete() {
    return this.hasFirstPage && this.#nextCursor === null;
  }

  /** Reloads the first page. `images` is unchanged until the response arrives. */
  reloadPages() {
    this.isStale = false;
    return this.#loadPage(undefined);
  }

  /** Marks the listing as stale if its first page has changed. A replacement or an edit leaves the counts equal. */
  async checkFirstPage(signal) {
    if (!this.hasFirstPage || this.isStale || this.isLoading) return;
    const serializePage = (images) => JSON.stringify(images.map((image) => [image.id, image.sha256, image.metadata]));
    const knownImages = this.images;
    const { images } = await this.collection.listImages({ ...this.query, limit: FIRST_PAGE_SIZE }, signal);
    // After a deletion in this page, fewer images than a page are loaded.
    const comparedCount = this.isComplete ? FIRST_PAGE_SIZE : Math.min(knownImages.length, FIRST_PAGE_SIZE);
    const [knownPage, currentPage] = [knownImages, images].map((list) => serializePage(list.slice(0, comparedCount)));
    if (this.images !== knownImages || knownPage === currentPage) return;
    this.isStale = true;
    this.#dispatchChange();
  }

  /** Loads the next page. Returns undefined if a request is pending or the list is complete. */
  loadNextPage() {
    if (!this.isLoading && !this.isComplete) return this.#loadPage(this.#nextCursor);
  }

  /** Loads the page after the cursor `after`, aborting any pending request. A failure is stored in `error`. */
  async #loadPage(after) {
    this.#requestController?.abort();
    const controller = new AbortController();
    this.#requestController = controller;
    this.error = undefined;
    try {
      const page = await this.collection.listImages(
        { ...this.query, after, limit: after ? NEXT_PAGE_SIZE : FIRST_PAGE_SIZE },
        controller.signal,
      );
      if (after) this.images.push(...page.images);
      else this.images = page.images;
      this.#nextCursor = page.next;
      this.hasFirstPage = true;
    } catch (error) {
      if (controller.signal.aborted) return;
      this.error = error;
    }
    this.#requestController = undefined;
    this.#dispatchChange();
  }

  #dispatchChange() {
    this.dispatchEvent(new Event("change"));
  }
}
