// The page's few needs beyond the DOM itself.

export const count = (number) => number.toLocaleString("en");

export function fromTemplate(id) {
  return document.getElementById(id).content.firstElementChild.cloneNode(true);
}

export function element(tag, properties) {
  return Object.assign(document.createElement(tag), properties);
}

/** A function that runs `work` in the next frame, once, however often it is called until then. */
export function oncePerFrame(work) {
  let isDue = false;
  return () => {
    if (isDue) return;
    isDue = true;
    requestAnimationFrame(() => {
      isDue = false;
      work();
    });
  };
}

/** Resolves once the next frame has been drawn. */
export const nextFrame = () => new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));

/** Keeps `box` scrolled to the end as `content` grows, unless the reader has scrolled up. */
export function follow(box, content) {
  let [follows, top] = [true, 0];
  box.addEventListener("scroll", () => {
    const isAtEnd = box.scrollHeight - box.scrollTop - box.clientHeight < 8;
    follows = isAtEnd || (follows && box.scrollTop >= top);
    top = box.scrollTop;
  });
  new ResizeObserver(() => {
    if (follows) box.scrollTop = box.scrollHeight;
  }).observe(content);
}

/** A page that is served over plain HTTP from another machine has no `navigator.clipboard`. */
export function copy(text) {
  const write = (event) => {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  };
  document.addEventListener("copy", write, { once: true });
  document.execCommand("copy");
}
