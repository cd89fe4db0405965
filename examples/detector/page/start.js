// A classic script, which runs even where modules cannot, and so can say why the page is dead.
import("./main.js").catch((error) => {
  document.body.dataset.state = "failed";
  /** @type {(id: string) => any} */
  const element = (id) => document.getElementById(id);
  element("status").textContent = "The page did not start.";
  for (const control of document.querySelectorAll("button, input"))
    control.setAttribute("disabled", "");
  const problem = element("problem");
  problem.hidden = false;
  problem.textContent =
    location.protocol === "file:"
      ? "A browser will not run this page from disk. Serve its folder, as with: python -m http.server"
      : error.message;
  problem.scrollIntoView({ block: "nearest" });
});
