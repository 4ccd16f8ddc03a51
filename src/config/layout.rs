//! Which files make up a configuration, given the file or folder that `--config` names.
//!
//! For a project `shop` under the profile `prod`, these are read, and each overrides those before it:
//!
//! ```text
//! shop/src/main/resources/bootstrap.yml
//! shop/src/main/resources/application.yml
//! shop/src/main/resources/application.properties
//! shop/src/main/resources/application-prod.yml
//! shop/config/application.yml
//! shop/config/application-prod.yml
//! ```

use std::path::{Path, PathBuf};

use super::RESOURCES;
use super::files::{Files, Glob};

/// Later ones win, as in Spring Boot.
const EXTENSIONS: [&str; 3] = ["yaml", "yml", "properties"];
const APPLICATION: &str = "application";
const BOOTSTRAP: &str = "bootstrap";
const OWN_FILE: &str = "gateway.yaml";

#[derive(Clone, Default)]
pub struct Layout {
    /// The file that messages name when they concern no other.
    pub main: PathBuf,
    /// What `classpath:` means.
    pub classpath: PathBuf,
    /// The folder that was named, if it was one.
    pub folder: Option<PathBuf>,
}

/// A file that is read if it exists.
pub struct Candidate {
    pub path: PathBuf,
    pub profile: Option<String>,
    pub is_bootstrap: bool,
}

impl Layout {
    pub fn of_file(main: PathBuf) -> Self {
        Self {
            classpath: folder_of(&main).to_owned(),
            folder: None,
            main,
        }
    }

    /// `None` for a folder with no configuration in it.
    pub fn of_folder(folder: &Path, files: &Files) -> Option<Self> {
        let in_classpath = |classpath: PathBuf| {
            let folders = [classpath.clone(), classpath.join("config")];
            let main = [APPLICATION, BOOTSTRAP]
                .iter()
                .flat_map(|name| paths(&folders, name))
                .find(|path| files.exists(path))?;
            Some(Self {
                main,
                classpath,
                folder: Some(folder.to_owned()),
            })
        };
        let own = folder.join(OWN_FILE);
        in_classpath(folder.join(RESOURCES))
            .or_else(|| in_classpath(folder.to_owned()))
            .or_else(|| files.exists(&own).then(|| Self::of_file(own)))
    }

    /// All that may be read under `profiles`. Later ones win.
    pub fn candidates(&self, profiles: &[String], files: &Files) -> Vec<Candidate> {
        let mut candidates = Vec::new();
        let groups = self.groups(files);
        for folders in &groups {
            candidates.extend(plain_candidates(folders, BOOTSTRAP));
            candidates.extend(profile_candidates(folders, BOOTSTRAP, profiles));
        }
        for candidate in &mut candidates {
            candidate.is_bootstrap = true;
        }
        if self.has_springs_name() {
            for folders in &groups {
                candidates.extend(plain_candidates(folders, APPLICATION));
                candidates.extend(profile_candidates(folders, APPLICATION, profiles));
            }
        } else {
            candidates.push(Candidate::plain(self.main.clone()));
            candidates.push(Candidate::plain(self.main.with_extension("properties")));
            candidates.extend(profile_variants(&self.main, profiles));
        }
        candidates
    }

    /// The files that look like part of the configuration, and are not.
    pub fn left_out(&self, profiles: &[String]) -> Vec<PathBuf> {
        if self.has_springs_name() {
            return self
                .folder
                .iter()
                .map(|folder| folder.join(OWN_FILE))
                .collect();
        }
        let properties = self.main.with_file_name("application.properties");
        let variants = profiles.iter().map(|profile| {
            self.main
                .with_file_name(format!("application-{profile}.properties"))
        });
        variants.chain([properties]).collect()
    }

    fn has_springs_name(&self) -> bool {
        let folder = [folder_of(&self.main).to_owned()];
        [APPLICATION, BOOTSTRAP]
            .iter()
            .any(|name| paths(&folder, name).contains(&self.main))
    }

    /// Where Spring Boot would be started. For a module's resources that is the module, however they were named.
    fn working_folder(&self) -> PathBuf {
        let absolute = std::path::absolute(&self.main).unwrap_or_default();
        let module = [&self.main, &absolute].into_iter().find_map(|main| {
            let mut folders = main.ancestors().skip(1).take(2);
            let resources = folders.find(|folder| folder.ends_with(RESOURCES))?;
            resources
                .ancestors()
                .nth(Path::new(RESOURCES).iter().count())
        });
        let named = self.folder.as_ref().unwrap_or(&self.classpath);
        module.unwrap_or(named).to_owned()
    }

    /// Spring Boot's location groups. All files of a group, those of profiles too, are overridden by the next group's.
    fn groups(&self, files: &Files) -> Vec<Vec<PathBuf>> {
        if !self.has_springs_name() {
            return vec![vec![self.classpath.clone()]];
        }
        let outside = &self.working_folder();
        let mut groups = Vec::new();
        if *outside != self.classpath {
            groups.push(vec![self.classpath.clone(), self.classpath.join("config")]);
        }
        let mut folders = vec![outside.clone(), outside.join("config")];
        let nested = files.list(Glob::new(outside, "config/*/application*"));
        let nested = nested.unwrap_or_default();
        folders.extend(nested.iter().map(|file| folder_of(file).to_owned()));
        folders.dedup();
        groups.push(folders);
        groups
    }
}

impl Candidate {
    fn plain(path: PathBuf) -> Self {
        Self {
            path,
            profile: None,
            is_bootstrap: false,
        }
    }
}

pub fn folder_of(file: &Path) -> &Path {
    file.parent().unwrap_or(Path::new(""))
}

/// `routes-prod.yml` and the like, beside `routes.yml`.
pub fn profile_variants(file: &Path, profiles: &[String]) -> Vec<Candidate> {
    let name = file.file_stem().unwrap_or_default().to_string_lossy();
    profile_candidates(&[folder_of(file).to_owned()], &name, profiles)
}

/// The `application` files of a folder that is imported.
pub fn applications_in(folder: &Path, profiles: &[String]) -> Vec<Candidate> {
    let folders = [folder.to_owned()];
    let mut candidates = plain_candidates(&folders, APPLICATION);
    candidates.extend(profile_candidates(&folders, APPLICATION, profiles));
    candidates
}

fn plain_candidates(folders: &[PathBuf], name: &str) -> Vec<Candidate> {
    let paths = paths(folders, name);
    paths.into_iter().map(Candidate::plain).collect()
}

fn profile_candidates(folders: &[PathBuf], name: &str, profiles: &[String]) -> Vec<Candidate> {
    let mut candidates = Vec::new();
    for profile in profiles {
        for path in paths(folders, &format!("{name}-{profile}")) {
            candidates.push(Candidate {
                profile: Some(profile.clone()),
                ..Candidate::plain(path)
            });
        }
    }
    candidates
}

fn paths(folders: &[PathBuf], name: &str) -> Vec<PathBuf> {
    folders
        .iter()
        .flat_map(|folder| EXTENSIONS.map(|extension| folder.join(format!("{name}.{extension}"))))
        .collect()
}
