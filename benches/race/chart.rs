//! The README's chart. A run that has all of its races saves it as `target/speed.svg`.

use std::fmt::Write;

use anyhow::Result;

/// Each race, and its heading.
const PANELS: [(&str, &str); 3] = [
    ("Plain proxy", "Plain proxying"),
    ("Redis token bucket, hot key", "One rate limit in Redis"),
    (
        "Spring: a guarded route",
        "JWT, a limit, a breaker and retries",
    ),
];
const WIDTH: usize = 620;
const ROW_HEIGHT: usize = 22;
const BARS_START: f64 = 170.0;
const LONGEST_BAR: f64 = 380.0;

/// Each contender's name, and its CPU microseconds for a request.
pub type Costs = Vec<(String, f64)>;

#[derive(Default)]
pub struct Chart {
    panels: Vec<(&'static str, Costs)>,
}

impl Chart {
    pub fn add(&mut self, race: &str, costs: Costs) {
        if let Some((_, heading)) = PANELS.iter().find(|(name, _)| *name == race) {
            self.panels.push((heading, costs));
        }
    }

    pub fn save(&self) -> Result<()> {
        if self.panels.len() == PANELS.len() {
            let path = concat!(env!("CARGO_MANIFEST_DIR"), "/target/speed.svg");
            std::fs::write(path, self.draw()?)?;
        }
        Ok(())
    }

    fn draw(&self) -> Result<String> {
        let costs = self.panels.iter().flat_map(|(_, costs)| costs);
        let highest = costs.map(|(_, cost)| *cost).fold(0.0, f64::max);
        let mut y = ROW_HEIGHT;
        let mut shapes = format!(
            "<text x='12' y='{y}' fill='#57606a'>CPU time per request, in µs. Less is better.</text>\n"
        );
        for (heading, costs) in &self.panels {
            y += ROW_HEIGHT * 3 / 2;
            writeln!(
                shapes,
                "<text x='12' y='{y}' font-weight='bold'>{heading}</text>"
            )?;
            for (name, cost) in costs {
                y += ROW_HEIGHT;
                let top = y - 12;
                let length = cost / highest * LONGEST_BAR;
                let label = BARS_START + length + 6.0;
                let colour = if name == "Tidegate" {
                    "#0969da"
                } else {
                    "#afb8c1"
                };
                writeln!(shapes, "<text x='12' y='{y}'>{name}</text>")?;
                writeln!(
                    shapes,
                    "<rect x='{BARS_START}' y='{top}' width='{length:.1}' height='15' fill='{colour}'/>"
                )?;
                writeln!(shapes, "<text x='{label:.1}' y='{y}'>{cost:.1}</text>")?;
            }
        }
        let height = y + ROW_HEIGHT;
        Ok(format!(
            "<svg xmlns='http://www.w3.org/2000/svg' width='{WIDTH}' height='{height}' font-family='sans-serif' font-size='13'>\n\
             <rect width='100%' height='100%' fill='white'/>\n{shapes}</svg>\n"
        ))
    }
}
