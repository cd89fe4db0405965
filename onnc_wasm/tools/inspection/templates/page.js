// The page is complete without this. It adds searching, and the links between calls and buffers.

/** @type {(id: string) => any} */
const element = (id) => document.getElementById(id);
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const find = element("find");
const rows = all("#graph .row:not(.titles)");

// "op:Pad" matches that operator alone, where "Pad" is also in every `pads` attribute.
function matches(row, wanted) {
  if (!wanted.startsWith("op:")) return row.textContent.toLowerCase().includes(wanted);
  return all(".chip", row).some((chip) => `op:${chip.textContent.toLowerCase()}` === wanted);
}

function search(text) {
  find.value = text;
  const wanted = text.trim().toLowerCase();
  for (const row of rows) row.hidden = !matches(row, wanted);
  const count = rows.filter((row) => !row.hidden).length;
  element("count").value = wanted && `${count} of ${rows.length} rows`;
  // Lanes mean nothing once rows are missing between them.
  element("graph").classList.toggle("filtered", wanted !== "");
}

function selectBuffer(block) {
  for (const each of all(".selected")) each.classList.remove("selected");
  const links = all(`[data-buffer="${block.id.replace("buffer-", "")}"]`);
  for (const each of [block, ...links]) each.classList.add("selected");
  element("pointed").textContent = block.textContent;
  return links;
}

function reveal(part) {
  search("");
  part.closest("details").open = true;
  part.scrollIntoView({ block: "center" });
}

function onClick(selector, act) {
  for (const each of all(selector)) each.addEventListener("click", () => act(each));
}

find.addEventListener("input", () => search(find.value));
onClick("[data-find]", (chip) => {
  search(`op:${chip.dataset.find}`);
  find.scrollIntoView();
});
onClick("[data-writer]", (link) => reveal(element(`call-${link.dataset.writer}`)));
onClick("[data-buffer]", (link) => {
  selectBuffer(element(`buffer-${link.dataset.buffer}`));
  element("plan").scrollIntoView();
});
onClick("#arena rect", (block) => {
  const [first] = selectBuffer(block);
  if (first) reveal(first);
});
for (const block of all("#arena rect")) {
  // Not on entering, which a scroll under a resting pointer would count as.
  block.addEventListener("pointermove", () => (element("pointed").textContent = block.textContent));
}
