// The one script that pages load.
import { startPulse } from "./pulse.js";
import "./redraw.js";
import "./controls.js";
import "./ticks.js";
import "./answers.js";
import "./holds.js";

startPulse();
