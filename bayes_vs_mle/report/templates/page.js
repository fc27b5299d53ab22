// Without this script every frame of a slider is shown, one under another.
for (const slider of document.querySelectorAll(".slider")) {
  const input = slider.querySelector("input");
  const frames = [...slider.querySelectorAll(".frame")];
  const show = () => {
    frames.forEach((frame, at) => frame.classList.toggle("current", at === input.valueAsNumber));
    const setting = frames[input.valueAsNumber].querySelector("h3").textContent;
    slider.querySelector("output").textContent = setting;
    input.setAttribute("aria-valuetext", setting);
  };
  input.addEventListener("input", show);
  slider.classList.add("live");
  slider.querySelector(".control").hidden = false;
  show();
}

// Paper cannot be unfolded. Answers stay as they are, so that a page prints as a worksheet.
addEventListener("beforeprint", () => {
  const folded = document.querySelectorAll("details:not([open]):not(.answer)");
  folded.forEach((part) => (part.open = true));
  addEventListener("afterprint", () => folded.forEach((part) => (part.open = false)), { once: true });
});
