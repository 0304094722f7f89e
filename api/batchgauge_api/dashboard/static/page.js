// What every page does, once it has loaded and again after each live update.
import { watchCharts } from "./charts.js";
import { stayLive } from "./live.js";

const UNITS = [["day", 86400], ["hour", 3600], ["minute", 60]];
const relative = new Intl.RelativeTimeFormat("en", { style: "short" });

function ago(moment) {
  const seconds = (Date.now() - moment) / 1000;
  if (seconds > 14 * 86400) return moment.toLocaleDateString("en", { dateStyle: "medium" });
  const [unit, size] = UNITS.find(([, size]) => seconds >= size) ?? [];
  return unit ? relative.format(-Math.floor(seconds / size), unit) : "just now";
}

function tellTimes() {
  for (const time of document.querySelectorAll("time")) {
    const moment = new Date(time.dateTime);
    time.textContent = ago(moment);
    time.title = moment.toLocaleString();
  }
}

function enhance() {
  tellTimes();
  watchCharts();
}

function openTarget() {
  const target = document.getElementById(location.hash.slice(1));
  if (target instanceof HTMLDetailsElement) target.open = true;
}

// After Back, a form must show what its page shows, and not the choice that led away from it.
addEventListener("pageshow", ({ persisted }) => persisted && document.querySelectorAll(".filters").forEach((form) => form.reset()));
addEventListener("hashchange", openTarget);
setInterval(tellTimes, 30_000);
openTarget();
stayLive(enhance);
enhance();
