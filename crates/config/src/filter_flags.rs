//! The flags that choose among the objects of the inputs, and which inputs each of them applies to.

use s3diode_types::secret::may_be_secret;
use s3diode_types::{Context, Error, Location, Place, Result, expand_tilde, resolve_path};

use crate::config::{Config, InputSpec};
use crate::plan::resolve;

/// An error names at most this many inputs.
const MAX_NAMED: usize = 20;

impl Config {
    /// Narrows every input that has no `include` of its own and is not a table.
    pub fn include(&mut self, globs: &[String]) -> Result<()> {
        let mut narrows_an_input = false;
        for input in &mut self.inputs {
            if input.include.is_empty() && input.table.is_none() {
                input.include = globs.to_vec();
                narrows_an_input = true;
            }
        }
        let names_secrets = globs.iter().any(|glob| glob.split('/').any(may_be_secret));
        let is_for_an_update = names_secrets && !self.updates.is_empty();
        if !globs.is_empty() && !narrows_an_input && !is_for_an_update {
            return Err(Error::invalid("--include has no input to choose from").help(
                "it applies to each --in, and to each [[input]] that has no include and is not a table",
            ));
        }
        self.named_secrets = globs.to_vec();
        Ok(())
    }

    /// Adds to the excludes of every input that is neither a table nor one key.
    pub fn exclude(&mut self, globs: &[String]) -> Result<()> {
        let mut narrows_an_input = false;
        for input in &mut self.inputs {
            if why_whole(input).is_none() {
                input.shared_exclude = globs.to_vec();
                narrows_an_input = true;
            }
        }
        if !globs.is_empty() && !narrows_an_input {
            return Err(Error::invalid("--exclude has no input to leave anything out of").help(
                "it applies to each prefix or folder of --in and [[input]]; a table and an updated place \
                 are frozen whole, and for a lock it has to be given to `s3diode freeze`",
            ));
        }
        Ok(())
    }

    /// Gives inputs an `include` of their own. Each pair is a place and a glob. Call it before
    /// [`Config::include`], which then skips those inputs.
    pub fn include_for(&mut self, pairs: &[[String; 2]]) -> Result<()> {
        let mut additions = Vec::new();
        for [place, glob] in pairs {
            let flag = || format!("cannot use --include-for {place}");
            let index = self.input_to_narrow(place).context(flag)?;
            // One more glob would let in objects that the configuration keeps out.
            if !self.inputs[index].include.is_empty() {
                let error = Error::invalid("that input has an include in the configuration")
                    .help("change that include, or narrow the input further with --exclude-for");
                return Err(error).context(flag);
            }
            additions.push((index, glob.clone()));
        }
        for (index, glob) in additions {
            self.inputs[index].include.push(glob);
        }
        Ok(())
    }

    /// Adds to the excludes of single inputs. Each pair is a place and a glob.
    pub fn exclude_for(&mut self, pairs: &[[String; 2]]) -> Result<()> {
        for [place, glob] in pairs {
            let index = self
                .input_to_narrow(place)
                .context(|| format!("cannot use --exclude-for {place}"))?;
            self.inputs[index].exclude.push(glob.clone());
        }
        Ok(())
    }

    /// The index of the one input that `text` names.
    fn input_to_narrow(&self, text: &str) -> Result<usize> {
        let mut place: Place = text.parse()?;
        if let Location::Folder(path) = &mut place.location {
            *path = resolve_path(&expand_tilde(path))?;
        }
        let mut found = Vec::new();
        for (index, input) in self.inputs.iter().enumerate() {
            if names(&place, input).context(|| format!("cannot use the input {}", input.label))? {
                found.push(index);
            }
        }
        let index = match found.as_slice() {
            [index] => *index,
            [] => return Err(Error::invalid("it names no input").help(self.list_inputs())),
            _ => {
                let help = format!("{}, with its ::s3:// part", self.list_inputs());
                return Err(Error::invalid("it names more than one input").help(help));
            }
        };
        if let Some(why) = why_whole(&self.inputs[index]) {
            return Err(Error::invalid(why).help("globs narrow only a plain prefix or folder"));
        }
        Ok(index)
    }

    fn list_inputs(&self) -> String {
        if self.inputs.is_empty() {
            return "give the place with --in too".to_owned();
        }
        let named = self.inputs.iter().take(MAX_NAMED);
        let labels: Vec<&str> = named.map(|input| input.label.as_str()).collect();
        let mut help = format!("name one of the inputs {}", labels.join(", "));
        if self.inputs.len() > MAX_NAMED {
            help += &format!(" and {} more", self.inputs.len() - MAX_NAMED);
        }
        help
    }
}

/// Whether `place` is where the input really is, or the URL under which the code sees it, or both
/// with `::` between them. A folder in `place` is absolute and without links.
fn names(place: &Place, input: &InputSpec) -> Result<bool> {
    let (location, url) = resolve(&input.place, &[])?;
    if place.alias.is_some() {
        return Ok(resolve(place, &[])? == (location, url));
    }
    Ok(place.location == location || place.location == Location::S3(url))
}

/// The reason why no glob can narrow an input, if there is one.
fn why_whole(input: &InputSpec) -> Option<&'static str> {
    if input.table.is_some() {
        return Some("that input is a table, which needs every file of its snapshot");
    }
    match &input.place.location {
        Location::S3(url) if !url.is_prefix() => Some("that input is one key"),
        _ => None,
    }
}
