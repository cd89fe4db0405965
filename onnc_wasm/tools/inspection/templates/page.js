// The page is complete without this. It adds searching, and the links from blocks to their calls.

const find = document.getElementById("find");
const rows = [...document.querySelectorAll("#graph .row:not(.titles)")];

function filter() {
  const wanted = find.value.trim().toLowerCase();
  for (const row of rows) row.hidden = !row.textContent.toLowerCase().includes(wanted);
  // Lanes mean nothing once rows are missing between them.
  document.getElementById("graph").classList.toggle("filtered", wanted !== "");
}

function search(text) {
  find.value = text;
  filter();
}

find.addEventListener("input", filter);

for (const chip of document.querySelectorAll("[data-find]")) {
  chip.addEventListener("click", () => {
    search(chip.dataset.find);
    find.scrollIntoView();
  });
}

for (const block of document.querySelectorAll("#arena rect")) {
  block.addEventListener("pointerenter", () => {
    document.getElementById("pointed").textContent = block.textContent;
  });
  block.addEventListener("click", () => {
    const call = document.getElementById(`call-${block.dataset.call}`);
    if (!call) return;
    search("");
    call.closest("details").open = true;
    call.scrollIntoView({ block: "center" });
  });
}
