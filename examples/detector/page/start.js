// A classic script, which runs even where modules cannot, and so can say why the page is dead.
import("./main.js").catch((error) => {
  document.body.dataset.state = "failed";
  document.getElementById("status").textContent = "The page did not start.";
  for (const control of document.querySelectorAll("button, input")) control.disabled = true;
  const problem = document.getElementById("problem");
  problem.hidden = false;
  problem.textContent =
    location.protocol === "file:"
      ? "A browser will not run this page from disk. Serve its folder, as with: python -m http.server"
      : error.message;
  problem.scrollIntoView({ block: "nearest" });
});
