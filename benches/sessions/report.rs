//! Markdown tables, and each figure's verdict.

/// Starts a table whose rows end with a figure, its target and the verdict.
pub(crate) fn table(title: &str, columns: &[&str]) {
    println!("\n| {title} | {} | Target | |", columns.join(" | "));
    println!("|{}", "---|".repeat(columns.len() + 3));
}

/// A row whose last figure has a target, if `most` is given.
pub(crate) fn row(what: &str, cells: &[String], figure: f64, unit: &str, most: Option<f64>) {
    let (target, verdict) = match most {
        Some(most) => (format!("{most}{unit}"), if figure <= most { "met" } else { "**missed**" }),
        None => (String::new(), ""),
    };
    let cells: String = cells.iter().map(|cell| format!(" {cell} |")).collect();
    println!("| {what} |{cells} {figure:.2}{unit} | {target} | {verdict} |");
}

pub(crate) fn ms(milliseconds: f64) -> String {
    format!("{milliseconds:.1} ms")
}

pub(crate) fn mib(mebibytes: f64) -> String {
    format!("{mebibytes:.1} MiB")
}
