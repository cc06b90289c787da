// Fetches Maven artifacts and what they need at run time into the current folder, with the JDK
// alone: Maven itself is in few images, and would first download its own plugins.
//
// usage: java MavenFetch.java REPOSITORY_URL group:artifact[:version[:classifier]]...
//
// As in Maven, the version nearest to the request wins. Profiles, relocations, snapshots and other
// repositories are not followed, and a version range means its lower bound.

import java.io.ByteArrayInputStream;
import java.io.IOException;
import java.io.InputStream;
import java.math.BigInteger;
import java.net.HttpURLConnection;
import java.net.URI;
import java.nio.charset.StandardCharsets;
import java.nio.file.DirectoryStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardCopyOption;
import java.security.MessageDigest;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Base64;
import java.util.Deque;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import javax.xml.XMLConstants;
import javax.xml.parsers.DocumentBuilderFactory;
import org.w3c.dom.Element;
import org.w3c.dom.Node;

public class MavenFetch {
    static final int ARTIFACTS_MAX = 1000, NESTING_MAX = 30, PATIENCE_MS = 60_000;
    static final Pattern PROPERTY = Pattern.compile("\\$\\{([^}]+)}");
    static final Map<String, Element> documents = new HashMap<>();
    static String repository;

    static class Artifact {
        String group, name, version, classifier = "", scope = "", type = "";
        boolean optional;
        final Set<String> exclusions = new HashSet<>();

        String key() {
            return group + ":" + name + ":" + classifier;
        }

        String folder() throws IOException {
            for (String part : List.of(group, name, version + classifier))
                if (!part.matches("([\\w+][\\w.+-]*)?"))
                    throw new IOException("cannot resolve " + group + ":" + name + ":" + version);
            return group.replace('.', '/') + "/" + name + "/";
        }

        String path(String suffix) throws IOException {
            return folder() + version + "/" + name + "-" + version + suffix;
        }

        boolean excludes(Artifact other) {
            return exclusions.contains("*:*") || exclusions.contains(other.group + ":*")
                || exclusions.contains(other.group + ":" + other.name);
        }
    }

    /** A POM with its parents. What the child says comes first, and wins. */
    static class Pom {
        final Map<String, String> properties = new HashMap<>();
        final Map<String, Artifact> managed = new HashMap<>();
        final List<Element> lineage = new ArrayList<>();

        Pom(Artifact artifact, int depth) throws Exception {
            properties.put("project.groupId", artifact.group);
            properties.put("project.artifactId", artifact.name);
            properties.put("project.version", artifact.version);
            for (Artifact at = artifact; at != null; depth++) {
                if (depth > NESTING_MAX)
                    throw new IOException("the POM of " + artifact.name + " nests too deeply");
                at = inherit(document(at.path(".pom")));
            }
            List<Artifact> entries = artifacts("dependencyManagement", "dependencies", "dependency");
            for (Artifact entry : entries)
                managed.putIfAbsent(entry.key(), entry);
            for (Artifact entry : entries)
                if (entry.scope.equals("import"))
                    new Pom(entry, depth).managed.forEach(managed::putIfAbsent);
        }

        /** Returns the parent, or null. */
        Artifact inherit(Element project) {
            lineage.add(project);
            for (Element property : find(project, "properties", "*"))
                properties.putIfAbsent(property.getTagName(), property.getTextContent().trim());
            for (Element element : find(project, "parent")) {
                Artifact parent = artifact(element);
                properties.putIfAbsent("project.parent.groupId", parent.group);
                properties.putIfAbsent("project.parent.version", parent.version);
                return parent;
            }
            return null;
        }

        String field(Element element, String name) {
            String value = text(element, name);
            for (int i = 0; i < NESTING_MAX && value.contains("${") && value.length() < 1000; i++)
                value = PROPERTY.matcher(value).replaceAll(match ->
                    Matcher.quoteReplacement(properties.getOrDefault(match.group(1), match.group())));
            return value;
        }

        Artifact artifact(Element element) {
            Artifact artifact = new Artifact();
            artifact.group = field(element, "groupId");
            artifact.name = field(element, "artifactId");
            artifact.version = field(element, "version").replaceAll("^[\\[(]|\\s*(,.*|])$", "");
            artifact.classifier = field(element, "classifier");
            artifact.scope = field(element, "scope");
            artifact.type = field(element, "type");
            artifact.optional = field(element, "optional").equals("true");
            for (Element one : find(element, "exclusions", "exclusion"))
                artifact.exclusions.add(field(one, "groupId") + ":" + field(one, "artifactId"));
            return artifact;
        }

        List<Artifact> artifacts(String... path) {
            List<Artifact> found = new ArrayList<>();
            for (Element project : lineage)
                for (Element element : find(project, path))
                    found.add(artifact(element));
            return found;
        }

        List<Artifact> runtimeDependencies() {
            List<Artifact> found = artifacts("dependencies", "dependency");
            for (Artifact one : found) {
                Artifact rule = managed.getOrDefault(one.key(), one);
                one.version = one.version.isEmpty() ? rule.version : one.version;
                one.scope = one.scope.isEmpty() ? rule.scope : one.scope;
                one.exclusions.addAll(rule.exclusions);
            }
            found.removeIf(one -> one.optional || !one.scope.matches("|compile|runtime"));
            return found;
        }
    }

    static List<Element> find(Element top, String... path) {
        List<Element> level = List.of(top);
        for (String name : path) {
            List<Element> next = new ArrayList<>();
            for (Element parent : level)
                for (Node node = parent.getFirstChild(); node != null; node = node.getNextSibling())
                    if (node instanceof Element && (name.equals("*") || name.equals(node.getNodeName())))
                        next.add((Element) node);
            level = next;
        }
        return level;
    }

    static String text(Element top, String... path) {
        List<Element> found = find(top, path);
        return found.isEmpty() ? "" : found.get(0).getTextContent().trim();
    }

    /** Null if the repository has no such file. */
    static byte[] request(String path) throws IOException {
        URI uri = URI.create(repository + "/" + path);
        HttpURLConnection http = (HttpURLConnection) uri.toURL().openConnection();
        http.setConnectTimeout(PATIENCE_MS);
        http.setReadTimeout(PATIENCE_MS);
        if (uri.getUserInfo() != null)
            http.setRequestProperty("Authorization", "Basic "
                + Base64.getEncoder().encodeToString(uri.getUserInfo().getBytes(StandardCharsets.UTF_8)));
        int status = http.getResponseCode();
        if (status == 404)
            return null;
        if (status != 200)
            throw new IOException("the repository answered " + status + " for " + path);
        try (InputStream body = http.getInputStream()) {
            return body.readAllBytes();
        }
    }

    static byte[] download(String path) throws Exception {
        byte[] data = request(path);
        if (data == null)
            throw new IOException("the repository has no " + path);
        byte[] sum = request(path + ".sha1");
        String actual = String.format("%040x", new BigInteger(1, MessageDigest.getInstance("SHA-1").digest(data)));
        if (sum != null && !new String(sum, StandardCharsets.UTF_8).toLowerCase().contains(actual))
            throw new IOException(path + " does not match its checksum");
        return data;
    }

    static Element document(String path) throws Exception {
        if (!documents.containsKey(path)) {
            DocumentBuilderFactory factory = DocumentBuilderFactory.newInstance();
            factory.setFeature(XMLConstants.FEATURE_SECURE_PROCESSING, true);
            InputStream xml = new ByteArrayInputStream(download(path));
            documents.put(path, factory.newDocumentBuilder().parse(xml).getDocumentElement());
        }
        return documents.get(path);
    }

    /** A jar replaces any other version of itself, so that the class path holds one. */
    static void store(Artifact artifact) throws Exception {
        String stem = artifact.key().replace(':', '~') + "~";
        Path jar = Path.of(stem + artifact.version + ".jar");
        if (Files.exists(jar))
            return;
        System.out.println("Fetching " + artifact.group + ":" + artifact.name + ":" + artifact.version);
        byte[] data = download(artifact.path((artifact.classifier.isEmpty() ? "" : "-" + artifact.classifier) + ".jar"));
        Path draft = Files.write(Files.createTempFile(Path.of("."), "", ".part"), data);
        try (DirectoryStream<Path> older = Files.newDirectoryStream(Path.of("."), stem + "*.jar")) {
            for (Path one : older)
                Files.delete(one);
        }
        Files.move(draft, jar, StandardCopyOption.REPLACE_EXISTING);
    }

    static Artifact parse(String coordinates) throws IOException {
        String[] parts = coordinates.split(":");
        if (parts.length < 2 || parts.length > 4)
            throw new IOException("write " + coordinates + " as group:artifact:version");
        Artifact artifact = new Artifact();
        artifact.group = parts[0];
        artifact.name = parts[1];
        artifact.version = parts.length > 2 ? parts[2] : "";
        artifact.classifier = parts.length > 3 ? parts[3] : "";
        return artifact;
    }

    static void fetchAll(Deque<Artifact> wanted) throws Exception {
        Set<String> seen = new HashSet<>();
        for (Artifact artifact; (artifact = wanted.poll()) != null;) {
            if (!seen.add(artifact.key()))
                continue;
            if (seen.size() > ARTIFACTS_MAX)
                throw new IOException("these libraries need over " + ARTIFACTS_MAX + " others");
            if (artifact.version.isEmpty())
                artifact.version = text(document(artifact.folder() + "maven-metadata.xml"), "versioning", "release");
            Pom pom = new Pom(artifact, 0);
            if (!artifact.type.equals("pom") && !text(pom.lineage.get(0), "packaging").equals("pom"))
                store(artifact);
            for (Artifact dependency : pom.runtimeDependencies()) {
                dependency.exclusions.addAll(artifact.exclusions);
                if (!artifact.excludes(dependency))
                    wanted.add(dependency);
            }
        }
    }

    public static void main(String[] args) throws Exception {
        repository = args[0].replaceAll("/+$", "");
        try {
            Deque<Artifact> wanted = new ArrayDeque<>();
            for (int i = 1; i < args.length; i++)
                wanted.add(parse(args[i]));
            fetchAll(wanted);
        } catch (IOException error) {
            System.err.println("Maven: " + (error.getClass() == IOException.class ? error.getMessage() : error));
            System.exit(1);
        }
    }
}
