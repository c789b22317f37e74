<?xml version="1.0" encoding="utf-8"?>
<annotations>
  <version>1.1</version>
  <meta>
    <task>
      <size>4</size>
      <mode>annotation</mode>
      <labels>
        <label>
          <name>cat</name>
          <type>any</type>
          <attributes>
            <attribute>
              <name>iscrowd</name>
              <mutable>False</mutable>
              <input_type>checkbox</input_type>
              <default_value>false</default_value>
              <values>false</values>
            </attribute>
            <attribute>
              <name>difficult</name>
              <mutable>False</mutable>
              <input_type>checkbox</input_type>
              <default_value>false</default_value>
              <values>false</values>
            </attribute>
          </attributes>
        </label>
        <label>
          <name>dog</name>
          <type>any</type>
          <attributes>
            <attribute>
              <name>iscrowd</name>
              <mutable>False</mutable>
              <input_type>checkbox</input_type>
              <default_value>false</default_value>
              <values>false</values>
            </attribute>
            <attribute>
              <name>difficult</name>
              <mutable>False</mutable>
              <input_type>checkbox</input_type>
              <default_value>false</default_value>
              <values>false</values>
            </attribute>
          </attributes>
        </label>
        <label>
          <name>eel</name>
          <type>any</type>
          <attributes>
            <attribute>
              <name>iscrowd</name>
              <mutable>False</mutable>
              <input_type>checkbox</input_type>
              <default_value>false</default_value>
              <values>false</values>
            </attribute>
            <attribute>
              <name>difficult</name>
              <mutable>False</mutable>
              <input_type>checkbox</input_type>
              <default_value>false</default_value>
              <values>false</values>
            </attribute>
          </attributes>
        </label>
      </labels>
    </task>
  </meta>
  <image id="0" name="1.jpg" width="128" height="128">
    <box label="cat" source="file" occluded="0" xtl="8" ytl="8" xbr="32" ybr="28" z_order="0">
      <attribute name="iscrowd">false</attribute>
      <attribute name="difficult">false</attribute>
    </box>
    <box label="dog" source="file" occluded="0" xtl="48" ytl="40" xbr="108" ybr="90" z_order="0">
      <attribute name="iscrowd">false</attribute>
      <attribute name="difficult">false</attribute>
    </box>
  </image>
  <image id="1" name="2.jpg" width="128" height="128">
    <box label="cat" source="file" occluded="0" xtl="10" ytl="60" xbr="50" ybr="104" z_order="0">
      <attribute name="iscrowd">false</attribute>
      <attribute name="difficult">true</attribute>
    </box>
    <box label="dog" source="file" occluded="0" xtl="70" ytl="10" xbr="90" ybr="38" z_order="0">
      <attribute name="iscrowd">false</attribute>
      <attribute name="difficult">false</attribute>
    </box>
  </image>
  <image id="2" name="3.jpg" width="128" height="128">
    <box label="cat" source="file" occluded="0" xtl="4" ytl="6" xbr="114" ybr="106" z_order="0">
      <attribute name="iscrowd">false</attribute>
      <attribute name="difficult">false</attribute>
    </box>
    <box label="dog" source="file" occluded="0" xtl="90" ytl="90" xbr="120" ybr="120" z_order="0">
      <attribute name="iscrowd">true</attribute>
      <attribute name="difficult">false</attribute>
    </box>
  </image>
  <image id="3" name="4.jpg" width="128" height="128" />
</annotations>
